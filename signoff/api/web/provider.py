"""The identity provider, spoken to through Authlib. It says who someone is, and decides nothing."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth

from signoff.policies.names import is_address, is_as_spelled, spelling
from signoff.settings import Settings, reveal

CALLBACK = "/inbox/oidc/callback"

_DISCOVERY = "/.well-known/openid-configuration"
_PATIENCE = 10


class SignOnFailed(Exception):
    """Its message is for the person, and for the log, so it quotes no secret."""

    def __init__(self, message: str, status: int = 502) -> None:
        super().__init__(message)
        self.status = status


class Account(NamedTuple):
    issuer: str
    subject: str
    email: str | None
    """Only one that the provider has verified."""
    groups: tuple[str, ...]
    claimed: tuple[str, ...]
    """All that they go by there, whether or not anyone has checked it."""
    unverified: str | None
    """The address that came instead of `email`."""
    too_many_groups: bool


class Provider:
    def __init__(self, settings: Settings) -> None:
        self._issuer = str(settings.oidc_issuer).strip().removesuffix(_DISCOVERY).rstrip("/")
        self._callback = f"{settings.public_url}{CALLBACK}"
        named = (settings.oidc_groups_claim or "").strip()
        self._group_claims = (named,) if named else ("groups", "roles")
        scopes = dict.fromkeys(["openid", *settings.oidc_scopes.replace(",", " ").split()])
        self._client = OAuth().register(
            "provider",
            client_id=str(settings.oidc_client_id).strip(),
            client_secret=reveal(settings.oidc_client_secret),
            server_metadata_url=self._issuer + _DISCOVERY,
            client_kwargs={"scope": " ".join(scopes), "code_challenge_method": "S256"},
        )

    async def address(self, state: str, nonce: str, verifier: str) -> str:
        """Where to send the browser."""
        async with self._talking():
            found = await self._client.create_authorization_url(
                self._callback, state=state, nonce=nonce, code_verifier=verifier
            )
            return str(found["url"])

    async def account(self, code: str, nonce: str, verifier: str) -> Account:
        """Whom the browser's `code` stands for."""
        async with self._talking() as metadata:
            token = await self._client.fetch_access_token(
                self._callback, code=code, code_verifier=verifier
            )
            signed = await self._client.parse_id_token(token, nonce=nonce)
            if not (signed and isinstance(signed["sub"], str) and signed["sub"].strip()):
                raise SignOnFailed("The identity provider sent no ID token that names you.")
            sources = [signed]
            whole = {"email", "email_verified", self._group_claims[0]} <= signed.keys()
            if not whole and metadata.get("userinfo_endpoint"):
                # Given the ID token's claims, Authlib checks that these are the same person's.
                sources.append(await self._client.userinfo(token={**token, "userinfo": signed}))
            return _account(sources, self._group_claims)

    @asynccontextmanager
    async def _talking(self) -> AsyncIterator[Mapping[str, Any]]:
        try:
            async with asyncio.timeout(_PATIENCE):
                metadata = await self._client.load_server_metadata()
                if str(metadata.get("issuer")).rstrip("/") != self._issuer:
                    said = f"The identity provider calls itself {str(metadata.get('issuer'))[:200]}"
                    metadata.pop("_loaded_at", None)  # So that it is asked again.
                    raise SignOnFailed(f"{said}, which is not SIGNOFF_OIDC_ISSUER.")
                yield metadata
        except (httpx2.TransportError, TimeoutError):
            said = "The identity provider cannot be reached. Try again in a moment."
            raise SignOnFailed(said, 503) from None
        except httpx2.HTTPStatusError as error:
            said = f"The identity provider answered with status {error.response.status_code}."
            raise SignOnFailed(f"{said} If that lasts, check SIGNOFF_OIDC_ISSUER.") from None
        except AuthlibBaseError as error:
            raise refusal(str(error.error)) from None
        except (ValueError, TypeError, KeyError, AttributeError, RuntimeError):
            said = "The identity provider's answer is not OpenID Connect."
            raise SignOnFailed(f"{said} Check SIGNOFF_OIDC_ISSUER.") from None


def refusal(code: str) -> SignOnFailed:
    """Anyone can put words into a callback's address, so only the shape of a code is repeated."""
    if code == "access_denied":
        said = "You declined at the identity provider, or it does not let you use Signoff."
        return SignOnFailed(said, 403)
    advice = {
        "invalid_client": "Check SIGNOFF_OIDC_CLIENT_ID and SIGNOFF_OIDC_CLIENT_SECRET.",
        "invalid_scope": "Check SIGNOFF_OIDC_SCOPES.",
        "expired_token": "Check the server's clock.",
    }.get(code, "Try again, and tell whoever runs Signoff if it lasts.")
    named = f" ({code})" if code.isascii() and code.isidentifier() and len(code) <= 40 else ""
    return SignOnFailed(f"The exchange with the identity provider failed{named}. {advice}", 400)


def _account(sources: list[Mapping[str, Any]], group_claims: tuple[str, ...]) -> Account:
    """`sources` are the ID token's claims, then any from the userinfo endpoint."""
    signed, groups = sources[0], []
    # An address and its mark come from one source. Some providers write the mark as text.
    marked = next((one for one in sources if "email_verified" in one), {})
    verified = marked.get("email_verified") is True or marked.get("email_verified") == "true"
    email = marked.get("email") if verified else None
    if not (isinstance(email, str) and is_address(email) and is_as_spelled(email)):
        email = None
    unverified = None if email else next(iter(_texts(sources, "email")), None)
    for claim in group_claims:
        given: Any = next((one[claim] for one in sources if claim in one), [])
        listed = given if isinstance(given, list) else [given]
        groups += [group for group in listed if isinstance(group, str) and group.strip()]
    too_many = "groups" in signed.get("_claim_names", ()) or bool(signed.get("hasgroups"))
    claimed = _texts(sources, "sub", "email", "preferred_username", "upn")
    return Account(
        signed["iss"], signed["sub"], email, tuple(groups), claimed, unverified, too_many
    )


def _texts(sources: list[Mapping[str, Any]], *claims: str) -> tuple[str, ...]:
    found = (one.get(claim) for one in sources for claim in claims)
    return tuple(text[:320] for text in found if isinstance(text, str) and spelling(text))
