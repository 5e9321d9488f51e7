"""`signoff policy show`."""

from contextlib import closing
from typing import Annotated

import typer

from signoff.cli.connect import open_store
from signoff.errors import NotFound
from signoff.store import versions


def show(fingerprint: Annotated[str, typer.Argument(help="From a decision or its trail.")]) -> None:
    """Print the version of a policy that has this fingerprint."""
    with closing(open_store()) as store:
        text = versions.text_of(store, fingerprint.strip().lower())
    if text is None:
        raise NotFound(f"no policy has the fingerprint {fingerprint[:80]!r}")
    print(text, end="")
