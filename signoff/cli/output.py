"""The terminal. Other people's text is printed as text: never as markup or as control codes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

import typer
from rich import box
from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement
from rich.table import Column, Table
from rich.text import Text

from signoff.channels.words import prose
from signoff.channels.wrapping import coloured
from signoff.schemas.base import Model
from signoff.schemas.values import dumps
from signoff.schemas.view import Entry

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


@dataclass(frozen=True)
class Entries:
    """Named values, drawn so that only a name ever starts a line at the left edge."""

    entries: Sequence[Entry | str]

    def __len__(self) -> int:
        return len(self.entries)

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement.get(console, options, self._text(options))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self._text(options)

    def _text(self, options: ConsoleOptions) -> Text:
        return Text("\n").join(coloured(self.entries, options.max_width))


def sheet(rows: Mapping[str, Text | str | list[str] | Entries]) -> Table:
    """Labels down the left. Empty rows are left out."""
    grid = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for name, value in rows.items():
        if value:
            grid.add_row(name, "\n".join(value) if isinstance(value, list) else value)
    return grid
