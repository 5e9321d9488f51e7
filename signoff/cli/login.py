"""Signing in to the web inbox."""

from signoff.cli import connect
from signoff.cli.output import AsJson, emit
from signoff.client import local
from signoff.settings import load_settings
from signoff.store import logins


def login(name: connect.As, json: AsJson = False) -> None:
    """Print a link that signs a person in to the web inbox, once."""
    settings = load_settings()
    server = settings.public_url or settings.url or local.server_url(settings.data_dir)
    link = logins.create_link(
        connect.open_store(), server or "http://127.0.0.1:8470", name, by=connect.login()
    )
    emit(link._asdict()) if json else print(link.url)


def logout() -> None:
    raise NotImplementedError
