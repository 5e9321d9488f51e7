"""The environment, read once at an entry point."""

import hashlib
import re
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import parse_qs, quote

from pydantic import ByteSize, Field, PositiveInt, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from signoff.errors import ConfigError
from signoff.schemas.base import Duration, DurationOrOff, locate
from signoff.schemas.llm import DEFAULT_MODEL, Provider

_DATABASE = r"postgres(ql)?(\+\w+)?://|sqlite(\+\w+)?:///(?!:memory:)."
_ISSUER = r"(https://[^/\s]+|http://(localhost|127(\.\d+){3}|\[::1\])(:\d+)?)(/\S*)?"
_ORIGIN = r"(https?://(?:[\w.-]+|\[[\da-f:.]+\])(?::\d{1,5})?)(?:/inbox)?/*"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="SIGNOFF_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    config: Path = Path("signoff.yaml")
    redis_url: SecretStr | None = None
    url: str | None = None
    token: SecretStr | None = None
    public_url: str | None = None
    oidc_issuer: str | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_scopes: str = "openid email profile"
    oidc_groups_claim: str | None = None
    login_lifetime: Duration = timedelta(hours=12)
    data_dir: Path = Path(".signoff")
    model: str = DEFAULT_MODEL
    model_provider: Provider = "anthropic"
    vertex_token: SecretStr | None = None
    model_timeout: Duration = timedelta(minutes=5)
    model_calls_per_minute: PositiveInt | None = None
    slack_pace: Annotated[float, Field(ge=0.01, le=10_000)] = 1
    max_open: PositiveInt = 1000
    max_stored: Annotated[ByteSize, Field(gt=0)] | None = None
    audit_key: SecretStr | None = None
    old_audit_keys: SecretStr | None = None
    database_url: SecretStr | None = None
    archive_after: Duration = timedelta(hours=1)
    retention: DurationOrOff = timedelta(days=90)
    step_timeout: Duration = timedelta(minutes=2)
    lease: Duration = timedelta(seconds=8)
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    anthropic_api_key: SecretStr | None = Field(None, validation_alias="ANTHROPIC_API_KEY")
    anthropic_base_url: str | None = Field(None, validation_alias="ANTHROPIC_BASE_URL")
    slack_bot_token: SecretStr | None = Field(None, validation_alias="SLACK_BOT_TOKEN")
    slack_app_token: SecretStr | None = Field(None, validation_alias="SLACK_APP_TOKEN")
    slack_signing_secret: SecretStr | None = Field(None, validation_alias="SLACK_SIGNING_SECRET")
    slack_api_url: str = Field("https://slack.com/api/", validation_alias="SLACK_API_URL")

    @field_validator("log_level", mode="before")
    @classmethod
    def _any_case(cls, level: str) -> str:
        return level.lower()

    @field_validator("public_url")
    @classmethod
    def _only_an_origin(cls, url: str | None) -> str | None:
        """Spelled as a browser would."""
        if url is None:
            return None
        if not (found := re.fullmatch(_ORIGIN, url.strip().lower())):
            raise ValueError("must be like https://signoff.example.com, with no path")
        return found[1].removesuffix(":443" if found[1].startswith("https:") else ":80")

    @field_validator("database_url")
    @classmethod
    def _known_database(cls, url: SecretStr | None) -> SecretStr | None:
        if (text := reveal(url)) and not re.match(_DATABASE, text, re.IGNORECASE):
            raise ValueError("must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE")
        return url

    @property
    def has_claude(self) -> bool:
        """A cloud's library finds its own credentials."""
        return self.model_provider != "anthropic" or bool(self.anthropic_api_key)

    def check_sign_on(self) -> None:
        """Only the server needs these, so other commands take any part of them."""
        needed = ("oidc_issuer", "oidc_client_id", "oidc_client_secret", "public_url")
        missing = [name for name in needed if not getattr(self, name)]
        if missing and missing[:3] != list(needed[:3]):
            names = ", ".join(f"SIGNOFF_{name.upper()}" for name in missing)
            raise ConfigError(f"single sign-on also needs {names}")
        if self.oidc_issuer and not re.fullmatch(_ISSUER, self.oidc_issuer.strip(), re.IGNORECASE):
            raise ConfigError(
                "SIGNOFF_OIDC_ISSUER: must be an https:// URL, or http:// on loopback"
            )

    @property
    def local_url_file(self) -> Path:
        """Where `signoff up` leaves the address of the Redis that it started."""
        return self.data_dir / "redis.url"

    @property
    def has_other_redis(self) -> bool:
        """Whether a Redis is named that `signoff up` did not start in this folder."""
        url = reveal(self.redis_url)
        with suppress(OSError):
            return bool(url) and url != self.local_url_file.read_text()
        return bool(url)

    @property
    def local_database(self) -> Path:
        """The archive of `signoff up`. Each Redis has its own, which outlasts a new password."""
        if not self.has_other_redis:
            return self.data_dir / "archive.db"
        where, _, query = self.find_redis().partition("://")[2].partition("?")
        number = "".join(parse_qs(query).get("db", ()))
        place = f"{where.rpartition('@')[2].rstrip('/')}/{number}".rstrip("/").removesuffix("/0")
        digest = hashlib.sha256(place.encode(errors="replace")).hexdigest()
        return self.data_dir / f"archive-{digest[:12]}.db"

    @property
    def local_database_url(self) -> str:
        return f"sqlite:///{quote(bytes(self.local_database.absolute()))}"

    @property
    def local_database_note(self) -> Path:
        """Says why `signoff up` left that archive off, if it did."""
        return self.local_database.with_suffix(".note")

    @property
    def old_keys(self) -> list[str]:
        """Separated by commas or lines. Not by spaces: each word of a key would become a key."""
        lines = (reveal(self.old_audit_keys) or "").splitlines()
        parts = [part for line in lines for part in line.split(",")]
        parts += [line.strip().removesuffix(",") for line in lines]  # A key may hold a comma.
        return list(dict.fromkeys(key for part in parts if (key := part.strip()).strip(", ")))

    @property
    def for_store(self) -> dict[str, Any]:
        """The options of a process that is trusted with the keys and the database."""
        keys = {"audit_key": reveal(self.audit_key) or None, "old_keys": self.old_keys}
        return {**keys, "database_url": self.find_database()}

    def find_database(self) -> str | None:
        """The one that was named, or else that which `signoff up` keeps here for our Redis."""
        if url := reveal(self.database_url):
            return url
        with suppress(OSError):
            note = self.local_database_note
            if self.local_database.exists() and not (note.exists() and note.read_bytes()):
                return self.local_database_url
        return None

    def find_redis(self) -> str:
        if url := reveal(self.redis_url):
            return url
        if self.local_url_file.exists():
            return self.local_url_file.read_text()
        raise ConfigError(
            "no Redis to talk to: run `signoff up` in this folder, or set SIGNOFF_REDIS_URL"
        )


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        path, problem = locate(error.errors()[0])
        name = str(path[0])
        variable = name if name.isupper() else f"SIGNOFF_{name.upper()}"
        raise ConfigError(f"{variable}: {problem}") from None


def reveal(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value().strip() if secret else None
