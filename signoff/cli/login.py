"""`signoff login` and `signoff logout`, for the web inbox."""

from datetime import timedelta
from typing import Annotated

import typer

from signoff.channels import words
from signoff.cli import connect
from signoff.cli.output import AsJson, emit, err, local, out
from signoff.client.local import server_url
from signoff.errors import InvalidRequest
from signoff.policies.names import subject_in
from signoff.policies.people import Person
from signoff.schemas.base import parse_duration
from signoff.settings import Settings, load_settings
from signoff.store import directory, grants, logins, sign_ons
from signoff.store.decisions import Store

_DEFAULT_SERVER = "http://127.0.0.1:8470"
_LONGEST = timedelta(days=7)


def _lifetime(text: str) -> timedelta:
    try:
        lasting = parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if lasting > _LONGEST:
        raise typer.BadParameter(f"a link lasts at most {_LONGEST.days}d")
    return lasting


def _server(settings: Settings, store: Store) -> str:
    if named := settings.public_url or settings.url:
        return named.strip()
    here = None if settings.has_other_redis else server_url(settings.data_dir)
    return here or logins.last_server(store) or _DEFAULT_SERVER


def _warn_of_no_role(store: Store, name: str) -> None:
    standing = connect.open_desk(store).standing(name)
    if standing.roles or standing.auditor:
        return
    said = f"{name} is in no role, so their inbox will be empty."
    if not store.policies():
        said = f"no worker has started yet, so it is not known whether {name} is in a role."
    err.print(words.prose(f"Note: {said}"), style="yellow", soft_wrap=True)


def login(
    name: Annotated[
        str,
        typer.Option(
            "--as", metavar="NAME", help="Who, as the roles name them.", callback=connect.valid_name
        ),
    ],
    expires: Annotated[
        timedelta | None,
        typer.Option(parser=_lifetime, metavar="DURATION", help="How long it lasts; 15m if unset."),
    ] = None,
    json: AsJson = False,
) -> None:
    """Print a link that signs a person in to the web inbox, once."""
    store, lasting = connect.open_store(), expires or logins.LINK_LASTS
    server = _server(load_settings(), store)
    _warn_of_no_role(store, name)
    link = logins.create_link(store, server, name, by=connect.login(), lasting=lasting)
    if json:
        emit({"url": link.url, "name": name, "expires_at": link.expires_at})
    else:
        print(link.url, flush=True)
        said = f"It signs in as {name}, once, until {local(link.expires_at)}."
        err.print(words.prose(said), style="dim", soft_wrap=True)


def _some(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def logout(
    person: Annotated[
        str | None,
        typer.Argument(metavar="NAME", help="Any of their names.", callback=connect.valid_name),
    ] = None,
    as_: Annotated[
        str | None,
        typer.Option("--as", metavar="NAME", help="The same.", callback=connect.valid_name),
    ] = None,
    forget: Annotated[
        bool,
        typer.Option("--forget", help="Let another account at the provider have their address."),
    ] = False,
    json: AsJson = False,
) -> None:
    """End all of a person's logins to the web inbox, and their unused links."""
    if not (name := person or as_) or (person and as_):
        raise InvalidRequest("name one person: `signoff logout NAME`")
    store, by = connect.open_store(), connect.login()
    everyone = directory.read(store).everyone
    them = connect.open_desk(store).person(everyone, name)

    def is_theirs(other: str) -> bool:
        return them.is_among((other, subject_in(other) or other), everyone)

    bound = sign_ons.bound_with(store, is_theirs)

    def is_them(other: Person) -> bool:
        return any(one in bound or is_theirs(one) for one in other.possible_names(everyone))

    def signs_them_in(login: logins.Login) -> bool:
        return is_them(Person(login.name, "", vouched=frozenset(login.vouched)))

    ended = logins.end_all(store, name, signs_them_in, by=by)
    revoked = grants.end_unvouched(store, is_them, (), by=by)
    forgotten = bound if forget else []
    sign_ons.unbind(store, forgotten, by=by)
    if json:
        emit({"name": name, **ended._asdict(), "grants": revoked, "forgotten": forgotten})
        return
    counts = f"{_some(ended.logins, 'login')} and {_some(ended.links, 'unused link')}"
    said = f"{name}: ended {counts}." if any(ended) else f"{name} has no login or unused link."
    if revoked:
        said += f" Ended {_some(revoked, 'grant')} that rested on a group at the provider."
    if forget:
        said += (
            f" Forgot whose these are: {', '.join(bound)}." if bound else " No address is theirs."
        )
    out.print(words.prose(said), soft_wrap=True)
