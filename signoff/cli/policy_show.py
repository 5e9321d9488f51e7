"""`signoff policy show`."""

import re
from contextlib import closing
from typing import Annotated

import typer

from signoff.cli.connect import open_store
from signoff.cli.output import AsJson, emit
from signoff.errors import InvalidRequest, NotFound
from signoff.policies.texts import spec_in
from signoff.schemas.base import suggest
from signoff.store import versions
from signoff.store.decisions import Store

_DECISION = re.compile(r"d[0-9a-f]{19}")


def show(
    fingerprint: Annotated[
        str, typer.Argument(help="Or the start of one, a policy's name, or a decision's id.")
    ],
    json: AsJson = False,
) -> None:
    """Print a version of a policy, as a configuration that holds it alone."""
    with closing(open_store()) as store:
        served = store.policies()  # A removed policy's last version stays on record.
        current = {name: one for name, one in versions.in_force(store).items() if name in served}
        found = _resolve(store, fingerprint.strip(), current)
        text = versions.text_of(store, found)
    if text is None:
        raise NotFound(
            f"no text was kept for the fingerprint {found}: a worker of the first release used "
            "it. Look for that version of the file where you keep it"
        )
    text = "".join(map(_escaped, text))
    if json:
        name = spec_in(text)[0]
        in_force = current.get(name) == found
        emit({"policy": name, "fingerprint": found, "in_force": in_force, "text": text})
    else:
        print(text, end="")


def _resolve(store: Store, given: str, current: dict[str, str]) -> str:
    if given in current:
        return current[given]
    start = given.lower()
    if _DECISION.fullmatch(start):
        if fingerprint := store.get(start).fingerprint:
            return fingerprint
        raise NotFound(f"no worker has applied a policy to the decision {start}")
    found = [one for one in versions.kept(store) if start and one.startswith(start)]
    if len(found) > 1:
        raise InvalidRequest(
            f"{len(found)} fingerprints start with {start}, such as {found[0]} and {found[1]}; "
            "give more of it"
        )
    if found:
        return found[0]
    if re.fullmatch(r"[0-9a-f]{4,}", start):
        raise NotFound(
            f"no kept policy has the fingerprint {start[:80]}. Check it with `signoff audit show "
            "ID`; workers of the first release kept no texts"
        )
    raise NotFound(f"no policy or fingerprint {given[:80]!r}; {suggest(given, current)}")


def _escaped(character: str) -> str:
    """The text has such characters only between double quotes, where YAML reads them back."""
    if character.isprintable() or character == "\n":
        return character
    code = ord(character)
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
