"""How names, values and an action's arguments read."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import regex

from signoff.channels.words.characters import visible
from signoff.policies.masking import MASKED, Mask
from signoff.schemas.actions import BOUND, Action, ActionSpace, AgentSnapshot
from signoff.schemas.defaults import as_run
from signoff.schemas.values import dumps

GUTTER = "│ "
"""Starts each line of a value, so that none can pass for an argument."""
CONTINUED = "┆ "
"""Starts the rest of such a line, wherever it has to be broken."""
MAX_PATH = 120
"""Each row repeats its path, so what lies under a longer one is not taken apart."""

_TOKEN = regex.compile(r'"(?:[^"\\]++|\\.)*+"|-?[0-9.]++(?P<exponent>[eE][-+]?[0-9]++)?')
_HAS_EXPONENT = regex.compile(r"[0-9][eE][-+]?[0-9]")
# So many blanks would push what follows to the start of the screen's next line, past the gutter.
_PUSHED = regex.compile(r"(?<=\S)(?:[ ]|(?P<wide>[\t\u3000]))++(?=\S)")
_WIDEST_GAP = 48
_SIMPLE_NAME = regex.compile(r"[A-Za-z0-9_.\-]+")


def prose(text: str) -> str:
    """Someone's sentences on one line, so that they cannot pose as our own layout."""
    return visible(regex.sub(r"[\r\n\t]+", " ", text).strip())


def as_json(value: object) -> str:
    """JSON with its numbers in plain digits: 149.90e1 is ten times what it seems."""
    text = dumps(value)
    if not _HAS_EXPONENT.search(text):
        return text
    return _TOKEN.sub(lambda found: _digits(found[0]) if found["exponent"] else found[0], text)


def _digits(number: str) -> str:
    exact = Decimal(number)
    text = f"{exact:f}" if exact else "0"  # Only a zero's exponent has no limit.
    return text.rstrip("0").rstrip(".") if "." in text else text


def literal(value: object) -> str:
    """A value as JSON on one line, so that "5" and 5 differ, and text has a start and an end."""
    return visible(as_json(value))


def label(name: str) -> str:
    return name if _SIMPLE_NAME.fullmatch(name) else literal(name)


def path(parent: str, key: str | int) -> str:
    """Such as `edits[0].text`. A name with a dot in it is quoted, so no two places read alike."""
    if isinstance(key, int):
        return f"{parent}[{key}]"
    name = literal(key) if "." in key else label(key)
    return f"{parent}.{name}" if parent else name


def inside(value: object) -> Iterator[tuple[str | int, Any]]:
    """An object's members, or a list's items by position."""
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from enumerate(value)


def title(action: Action) -> str:
    return label(action.name) + (f" as {label(action.persona)}" if action.persona else "")


def lines_of(text: str) -> tuple[list[str], str]:
    """The lines as people see them, and a note on how they end, if that is not as usual."""
    all_crlf = 0 < text.count("\r\n") == text.count("\n")
    lines = text.split("\r\n") if all_crlf else text.replace("\r\n", "␍\n").split("\n")
    return [visible(line, keep="\t") for line in lines], ", ending in CRLF" if all_crlf else ""


def quoted(line: str) -> str:
    """One of a value's lines, behind the gutter."""

    def gap(found: regex.Match[str]) -> str:
        width = len(found[0]) + 3 * len(found.captures("wide"))
        return f"{found[0]}\n{CONTINUED}" if width > _WIDEST_GAP else found[0]

    return GUTTER + (_PUSHED.sub(gap, line) if len(line) > _WIDEST_GAP // 4 else line)


def named(name: str, value: Any, mask: Mask) -> str:
    """A masked value under its name, on as many lines as it needs."""
    return _entry(name, value, {name: value}, mask)


def arguments(
    action: Action, mask: Mask, space: ActionSpace, snapshot: AgentSnapshot
) -> dict[str, str]:
    """What each argument reads as, by its label: defaults, and what the tool has bound, too."""
    given = mask.action(action).arguments
    shown = mask.action(as_run(space, action)).arguments
    found = {path("", name): _entry(name, value, given, mask) for name, value in shown.items()}
    tools = snapshot.facts.get(BOUND)
    if isinstance(tools, dict) and isinstance(bound := tools.get(action.name), dict):
        for name, value in mask.action(Action(name=action.name, arguments=bound)).arguments.items():
            found[f"(bound) {path('', name)}"] = f"(bound) {named(name, value, mask)}"
    return found


def brief(action: Action, mask: Mask, space: ActionSpace) -> str:
    """All the arguments as they will run, on one line."""
    shown = mask.action(as_run(space, action)).arguments
    given = mask.action(action).arguments
    return ", ".join(
        _row(path("", name), name, value, _is_default(name, value, given), mask)
        for name, value in shown.items()
    )


def _is_default(key: str | int, value: Any, given: Any) -> bool:
    """Whether the object that was `given` left this out. Null can be a way to do that."""
    return isinstance(given, dict) and value is not None and given.get(key) is None


def _entry(name: str, value: Any, given: dict[str, Any], mask: Mask) -> str:
    place, default = path("", name), _is_default(name, value, given)
    rows = _rows(place, value, given.get(name), default, mask)
    return "\n".join(rows or [_row(place, name, value, default, mask)])


def _row(place: str, key: str | int, value: Any, default: bool, mask: Mask) -> str:
    hidden = value == MASKED and isinstance(key, str) and mask.hides(key)
    return f"{place}: {MASKED if hidden else literal(value)}{' (default)' if default else ''}"


def _rows(place: str, value: Any, given: Any, default: bool, mask: Mask) -> list[str] | None:
    """The value taken apart as far as its lines and its defaults need. None if one row will do."""
    if isinstance(value, str) and "\n" in value:
        lines, ending = lines_of(value)
        note = f"{len(lines)} lines{ending}{', default' if default else ''}"
        return [f"{place}: ({note})", *map(quoted, lines)]
    if len(place) > MAX_PATH or not isinstance(value, dict | list):
        return None
    counterparts = dict(inside(given))
    parts = []
    for key, item in inside(value):
        at, left_out = path(place, key), default or _is_default(key, item, given)
        rows = _rows(at, item, counterparts.get(key), left_out, mask)
        parts.append((at, key, item, left_out, rows))
    if not any(rows or left_out != default for *_, left_out, rows in parts):
        return None
    return [
        row
        for at, key, item, left_out, rows in parts
        for row in rows or [_row(at, key, item, left_out, mask)]
    ]
