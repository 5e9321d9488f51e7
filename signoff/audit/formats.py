"""A row of an export as one line of text, and back. Both formats keep every value exactly."""

import csv
import re
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any

from signoff.errors import InvalidRequest
from signoff.schemas.decision import Event
from signoff.schemas.values import dumps, parse

Row = dict[str, Any]

COLUMNS = ("decision", "policy", "agent", "seq", *Event.model_fields, "hash", "end")
HEADER = ",".join(COLUMNS)
WITH_FACTS = (*COLUMNS, "facts")

_TEXT = {
    *("decision", "policy", "agent", "kind", "at", "actor", "status", "reason", "via"),
    *("fingerprint", "model", "hash"),
}
_LONGEST_CELL = 2**26
_FORMULA = r"=+\-@\uff1d\uff0b\uff0d\uff20"  # Some spreadsheets take the full-width forms too.
_NEEDS_MARK = re.compile(rf"'|\Z|[\s\ufeff\u200b]*[{_FORMULA}\t\r]")
# The controls that JSON leaves alone, though a terminal or a line splitter acts on them.
_CONTROLS = re.compile("[\x7f-\x9f\u2028\u2029]")
# Where the list separator is a semicolon, a spreadsheet starts a new cell at one, quoted or not.
_SPLIT_FORMULA = re.compile(rf';(?=[\s"]*[{_FORMULA}])')
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"


def to_line(row: Row, format: Format, columns: Sequence[str] = COLUMNS) -> str:
    if format is Format.JSONL:
        line = dumps(row)
    else:
        line = ",".join(
            [_quoted(_cell(name, row[name])) if name in row else "" for name in columns]
        )
        line = _SPLIT_FORMULA.sub(_spell, line)
    return _CONTROLS.sub(_spell, line) + "\n"


def _spell(found: re.Match[str]) -> str:
    return f"\\u{ord(found[0]):04x}"


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if '"' in cell or "," in cell else cell


def _cell(name: str, value: Any) -> str:
    if name not in _TEXT:
        return dumps(value)
    text = str(value)
    # Line breaks are escaped as in JSON, so a row is a line, and a change to CRLF alters no value.
    escaped = dumps(text)[1:-1].replace('\\"', '"')
    return "'" + escaped if _NEEDS_MARK.match(text) else escaped


def is_blank(line: str) -> bool:
    return not line.strip(", \t\r\n")  # A spreadsheet writes an empty row as commas.


def columns_in(header: str) -> Sequence[str] | None:
    """The columns that a file's first line names, or None if it is JSON Lines."""
    if header.lstrip().startswith("{"):
        return None
    names = [name.strip(' "') for name in header.strip().split(",")]
    if not {"decision", "seq", "hash", "end"} <= set(names):
        raise InvalidRequest(
            "this is not an export as `signoff audit export` writes it: UTF-8 text that starts "
            "with a JSON object, or with the column names between commas"
        )
    if len(set(names)) < len(names):  # A reader could be shown the one that is not checked.
        raise InvalidRequest("a column is named twice, so this is not the file as it was exported")
    return names


def from_line(line: str, columns: Sequence[str] | None) -> Row | None:
    """None if the line is no row."""
    try:
        row = parse(line) if columns is None else dict(_values(line, columns))
        if _SURROGATE.search(line):
            dumps(row)  # Half of a pair can be read, but not hashed.
    except (ValueError, csv.Error):
        return None
    named = isinstance(row, dict) and isinstance(row.get("decision"), str)
    return row if named and ("hash" in row or "end" in row) else None


def _values(line: str, columns: Sequence[str]) -> Iterable[tuple[str, Any]]:
    if len(line) > csv.field_size_limit():
        csv.field_size_limit(_LONGEST_CELL)
    cells = next(csv.reader([line.rstrip("\r\n")], strict=True))
    for name, cell in zip(columns, cells, strict=True):
        if not cell:
            continue
        if name not in _TEXT:
            yield name, parse(cell)
            continue
        text = cell.removeprefix("'")
        if "\\" in text:
            text = parse('"' + text.replace('"', '\\"') + '"')
        if cell.startswith("'") != bool(_NEEDS_MARK.match(text)):
            raise ValueError("the mark that keeps a formula from running was added or removed")
        yield name, text
