"""The view's entries: each argument or fact, masked, under its name."""

from typing import Any, NamedTuple

from signoff.channels.words import MAX_PATH, in_lines, inside, literal, path, prose
from signoff.policies.masking import MASKED, Mask
from signoff.schemas.actions import BOUND, Action, ActionSpace, AgentSnapshot
from signoff.schemas.defaults import as_run
from signoff.schemas.view import Entry, Mark


class _Row(NamedTuple):
    text: str
    mark: Mark = ""


def named(name: str, value: Any, mask: Mask) -> str:
    """A masked value under its name, on as many lines as it needs."""
    return _entry(name, value, {name: value}, mask).text


def arguments(
    action: Action, mask: Mask, space: ActionSpace, snapshot: AgentSnapshot
) -> list[Entry]:
    """With the defaults, and what the tool has bound."""
    given, shown = given_and_run(action, mask, space)
    found = [_entry(name, value, given, mask) for name, value in shown.items()]
    for name, value in bound(action, mask, snapshot).items():
        one = _entry(name, value, {name: value}, mask)
        found.append(Entry(f"(bound) {one.label}", value, f"(bound) {one.text}", one.marks))
    return found


def bound(action: Action, mask: Mask, snapshot: AgentSnapshot) -> dict[str, Any]:
    tools = snapshot.facts.get(BOUND)
    if isinstance(tools, dict) and isinstance(values := tools.get(action.name), dict):
        return mask.action(Action(name=action.name, arguments=values)).arguments
    return {}


def brief(action: Action, mask: Mask, space: ActionSpace) -> str:
    given, shown = given_and_run(action, mask, space)
    return ", ".join(
        _row(path("", name), name, value, is_default(name, value, given), mask)
        for name, value in shown.items()
    )


def blocked(space: ActionSpace, mask: Mask) -> list[str]:
    return [prose(mask.text(f"{action.name}: {action.reason}")) for action in space.blocked]


def given_and_run(
    action: Action, mask: Mask, space: ActionSpace
) -> tuple[dict[str, Any], dict[str, Any]]:
    given, run = mask.action(action).arguments, as_run(space, action)
    return given, given if run is action else mask.action(run).arguments


def is_default(key: str | int, value: Any, given: Any) -> bool:
    """Whether the object that was `given` left this out. Null can be a way to do that."""
    return isinstance(given, dict) and value is not None and given.get(key) is None


def _entry(name: str, value: Any, given: dict[str, Any], mask: Mask) -> Entry:
    place, default = path("", name), is_default(name, value, given)
    rows = _rows(place, value, given.get(name), default, mask)
    rows = rows or [_Row(_row(place, name, value, default, mask))]
    marks = tuple(row.mark for row in rows for _ in row.text.split("\n"))
    return Entry(place, value, "\n".join(row.text for row in rows), marks if any(marks) else ())


def _row(place: str, key: str | int, value: Any, default: bool, mask: Mask) -> str:
    hidden = value == MASKED and isinstance(key, str) and mask.hides(key)
    return f"{place}: {MASKED if hidden else literal(value)}{' (default)' if default else ''}"


def _rows(place: str, value: Any, given: Any, default: bool, mask: Mask) -> list[_Row] | None:
    """The value taken apart as far as its lines and its defaults need. None if one row will do."""
    if isinstance(value, str) and "\n" in value:
        return _lines(place, value, default)
    if len(place) > MAX_PATH or not isinstance(value, dict | list):
        return None
    counterparts = dict(inside(given))
    parts = []
    for key, item in inside(value):
        at, left_out = path(place, key), default or is_default(key, item, given)
        rows = _rows(at, item, counterparts.get(key), left_out, mask)
        parts.append((at, key, item, left_out, rows))
    if not any(rows or left_out != default for *_, left_out, rows in parts):
        return None
    return [
        row
        for at, key, item, left_out, rows in parts
        for row in rows or [_Row(_row(at, key, item, left_out, mask))]
    ]


def _lines(place: str, text: str, default: bool) -> list[_Row]:
    note, lines = in_lines(text, default=default)
    return [_Row(f"{place}: {note}"), *(_Row(*line) for line in lines)]
