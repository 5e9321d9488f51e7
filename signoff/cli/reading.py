"""Reads requests from a file: one JSON document, or JSON Lines."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from signoff.errors import InvalidRequest
from signoff.schemas.request import MAX_REQUEST_BYTES, too_large
from signoff.schemas.values import parse

_LONGEST_OPTION = 10_000_000
_NOT_UTF8 = "this is not UTF-8 text; save the file as UTF-8"

Entry = tuple[str, Any]
"""Where it is, and its JSON value or the InvalidRequest that says why it has none."""


def read_requests(path: Path) -> Iterator[Entry]:
    piped = str(path) == "-"
    name = "standard input" if piped else str(path)
    try:
        raw = sys.stdin.buffer if piped else path.open("rb")
    except OSError as error:
        raise InvalidRequest(f"{name}: {error.strerror}") from None
    # A byte that is not UTF-8 must spoil only its own line.
    with io.TextIOWrapper(raw, "utf-8-sig", errors="surrogateescape") as file:
        head = file.read(MAX_REQUEST_BYTES + 1)
        whole = _parse(head, 1)
        # Waiting for nothing would exit 0, which a script takes for an approval.
        if whole == [] or not head.strip():
            raise InvalidRequest(f"{name} is empty: it holds no request")
        if len(head) > MAX_REQUEST_BYTES and head.lstrip().startswith("["):
            whole = InvalidRequest(
                f"a list may be at most {MAX_REQUEST_BYTES:,} bytes; for more, use JSON Lines"
            )
        if isinstance(whole, list):
            yield from ((f"{name}, item {number}", item) for number, item in enumerate(whole, 1))
        elif not isinstance(whole, InvalidRequest) or not _is_lines(path, head):
            yield name, whole
        else:
            for number, line in enumerate(_lines(io.StringIO(head), file), 1):
                if line.strip():
                    yield f"{name}, line {number}", _parse(line.rstrip("\n"), number)


def read_json(option: str, given: str) -> Any:
    """An option's value, which is JSON or the name of a file that holds it."""
    text, place = given, option
    if not given.lstrip("\ufeff \t\r\n").startswith(("{", "[")):
        place = f"{option} {given[:200]}"
        try:
            with Path(given).open(encoding="utf-8-sig", errors="surrogateescape") as file:
                text = file.read(_LONGEST_OPTION + 1)
        except OSError as error:
            # It is not quoted, since it may be JSON that lacks its brace, and hold a secret.
            raise InvalidRequest(
                f"{option} takes JSON, or the name of a file of JSON: {error.strerror}"
            ) from None
    try:
        if len(text) > _LONGEST_OPTION:
            raise InvalidRequest(f"it may be at most {_LONGEST_OPTION:,} bytes")
        text.encode()
        return parse(text.removeprefix("\ufeff"))
    except UnicodeEncodeError:
        raise InvalidRequest(f"{place}: {_NOT_UTF8}") from None
    except InvalidRequest as error:
        raise InvalidRequest(f"{place}: {error}") from None


def _is_lines(path: Path, head: str) -> bool:
    """Tell JSON Lines from one broken document, of which no piece may be submitted."""
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        return True
    lines = head.lstrip().split("\n")
    if lines[0].startswith("[") or lines[0].rstrip().endswith(("[", "{")):
        return False
    return (len(lines) == 1 and len(head) > MAX_REQUEST_BYTES) or any(
        line.startswith("{") and line.rstrip().endswith("}") for line in lines
    )


def _lines(*files: TextIO) -> Iterator[str]:
    """The lines of the files as one, each cut off just past the limit."""
    line = ""
    for file in files:
        while piece := file.readline(MAX_REQUEST_BYTES):
            line = (line + piece)[: MAX_REQUEST_BYTES + 2]
            if piece.endswith("\n"):
                yield line
                line = ""
    yield line


def _parse(text: str, first_line: int) -> Any:
    try:
        if len(text) > MAX_REQUEST_BYTES:
            raise too_large()
        text.encode()
        return parse(text, first_line=first_line)
    except UnicodeEncodeError:
        return InvalidRequest(_NOT_UTF8)
    except InvalidRequest as error:
        return error
