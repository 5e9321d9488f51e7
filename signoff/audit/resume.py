"""Finds where an interrupted export stopped, reading only the two ends of its file."""

import mmap
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO, NamedTuple

from pydantic import ValidationError

from signoff.audit.export import End, filters_of
from signoff.audit.formats import HEADER, Format, from_line, is_blank
from signoff.errors import InvalidRequest
from signoff.store.history import Filter
from signoff.store.operations import NAME
from signoff.store.sealing import Keyring

_OPENINGS = {Format.CSV: HEADER, Format.JSONL: '{"decision":"'}


class Place(NamedTuple):
    """The end of the last whole decision in a file."""

    offset: int = 0
    id: str = ""
    end: End | None = None


def rewind(
    file: BinaryIO,
    format: Format,
    wanted: Filter,
    key: str | None,
    old_keys: Sequence[str] = (),
    *,
    facts: bool = False,
) -> tuple[Filter, Place]:
    """Drop a half-written decision from the end of the file, and say what is still to export.

    Raises InvalidRequest, leaving the file alone, unless it is an export that these settings made.
    """
    place = _last_whole(file, format) if os.fstat(file.fileno()).st_size else Place()
    if end := place.end:
        if place.id == NAME:
            raise InvalidRequest("it holds the trail of operations, which is always exported whole")
        if bool(end.facts) != facts:
            how = "--facts" if end.facts else "no --facts"
            raise InvalidRequest(f"it was exported with {how}; resume it with the same")
        then, now = end.filters or {}, filters_of(wanted) or {}
        for name in ("policy", "agent", "status"):
            if then.get(name) != now.get(name):
                how = f"--{name} {then[name]}" if name in then else f"no --{name}"
                raise InvalidRequest(f"it was exported with {how}; resume it with the same")
        if end.stamped(place.id, key) != end and not end.signed_by(
            place.id, Keyring(key, old_keys)
        ):
            raise InvalidRequest(
                "its end was changed, or SIGNOFF_AUDIT_KEY is not as it was when it was written; "
                "give an earlier key in SIGNOFF_OLD_AUDIT_KEYS"
            )
        # An age such as 30d has moved on since, and would leave a gap.
        wanted = replace(wanted, since=None, after=place.id)
    file.truncate(place.offset)
    file.seek(max(0, place.offset - 1))
    if file.read() not in (b"", b"\n"):
        file.write(b"\n")
    return wanted, place


def _last_whole(file: BinaryIO, format: Format) -> Place:
    foreign = InvalidRequest(f"it is not a {format} export, or is damaged")
    opening = _OPENINGS[format]
    file.seek(0)
    start = file.read(4096).decode("utf-8-sig", "replace").lstrip()
    if not (start.startswith(opening) or opening.startswith(start)):
        raise foreign
    header = start.splitlines()[0].strip() if format is Format.CSV and start else ""
    columns = header.split(",") if format is Format.CSV else None
    unfinished = None
    for offset, line in _backwards(file):
        if is_blank(line) or line.strip() == header:
            continue
        row = from_line(line, columns)
        if row is None:
            if line.endswith("\n"):  # Only the very last line can be half written.
                raise foreign
        elif "end" in row:
            try:
                return Place(offset, row["decision"], End.model_validate(row["end"]))
            except ValidationError:
                raise foreign from None
        elif row["decision"] != (unfinished := unfinished or row["decision"]):
            raise foreign
    return Place()


def _backwards(file: BinaryIO) -> Iterator[tuple[int, str]]:
    """Each line, with the offset at which it ends."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        stop = len(data)
        while stop:
            start = data.rfind(b"\n", 0, stop - 1) + 1
            yield stop, data[start:stop].decode("utf-8-sig", "replace")
            stop = start
