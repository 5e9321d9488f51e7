"""The terminal. Other people's text is printed as text: never as markup or as control codes."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from signoff.channels.words import prose
from signoff.schemas.base import Model
from signoff.schemas.values import dumps

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

_COLOURS = {"approved": "green", "denied": "red", "failed": "red", "waiting": "yellow"}
# The controls that JSON leaves alone, though a terminal or a line splitter acts on them.
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)}


def emit(value: Model | dict[str, object]) -> None:
    line = value.to_json() if isinstance(value, Model) else dumps(value)
    print(line.translate(_ESCAPES), flush=True)


def complain(message: str) -> None:
    err.print(Text("error: ", "bold red") + Text(prose(message)), soft_wrap=True)


def status(name: str) -> Text:
    return Text(name, _COLOURS.get(name, "dim"))


def local(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def table(*headers: str, keep: Iterable[str] = ()) -> Table:
    """Long cells wrap, and are never cut. The columns to `keep` don't even wrap."""
    columns = (Column(name, overflow="fold", no_wrap=name in keep) for name in headers)
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)


def sheet(rows: dict[str, Text | str | list[str]]) -> Table:
    """Labels down the left. Empty rows are left out."""
    grid = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for name, value in rows.items():
        if value:
            grid.add_row(name, "\n".join(value) if isinstance(value, list) else value)
    return grid
