"""What Signoff looked up, as people read it: in short for a card, and whole for Explain more."""

from collections.abc import Collection
from typing import Any

from signoff.channels import entries, words
from signoff.channels.words import plain
from signoff.policies.lookups import value_at
from signoff.policies.masking import MASKED, Mask
from signoff.schemas.actions import Action
from signoff.schemas.decision import Decision, Status
from signoff.schemas.evaluation import LookedUp
from signoff.schemas.values import dumps
from signoff.schemas.view import Entry, Lookups

ROOM = 1200
"""Characters, for all of the short form."""
_LONGEST_ROW = 240


def in_short(decision: Decision, mask: Mask, *, as_json: bool = True) -> Lookups | None:
    """Failures, then critical values, then the smallest answers, for as long as there is room."""
    if not (found := _of_this_action(decision)):
        return None
    answers = {name: one for name, one in found.items() if not one.problem}
    sizes = {name: len(dumps(one.value)) for name, one in answers.items()}
    small = sorted((name for name in answers if sizes[name] <= ROOM), key=sizes.__getitem__)
    # A card is drawn many times, and masking a large answer whole would take most of that time.
    wanted = {
        name: one.value if sizes[name] <= ROOM else _around(one.value, one.critical)
        for name, one in answers.items()
        if sizes[name] <= ROOM or one.critical
    }
    values = _masked(decision, wanted)
    first = [(name, _failure(name, one, mask)) for name, one in found.items() if one.problem]
    first += [
        (name, f"{words.label(name)}.{words.label(path)} (critical): {value}")
        for name, one in answers.items()
        for path in one.critical
        for value in [_at(values[name], path, as_json)]
    ]
    rows = [(name, _shortened(row), len(row) <= _LONGEST_ROW) for name, row in first]
    for name in small:
        entry = Entry(words.label(name), values[name], entries.named(name, values[name], mask))
        rows.append((name, (entry if as_json else plain.outlined(entry)).text, True))
    lines, room, cut = [], ROOM, answers.keys() - small
    for name, row, whole in rows:
        if fits := len(row) < room:
            lines.append(row)
            room -= len(row) + 1
        if not (fits and whole):
            cut.add(name)
    return Lookups(lines, [words.label(name) for name in found if name in cut])


def in_full(decision: Decision, mask: Mask) -> list[str]:
    return [
        _failure(name, one, mask) if one.problem else entries.named(name, one.value, mask)
        for name, one in shown(decision, mask).items()
    ]


def shown(decision: Decision, mask: Mask) -> dict[str, LookedUp]:
    return _of_this_action(decision) and masked_copy(decision, mask)


def masked_copy(decision: Decision, mask: Mask) -> dict[str, LookedUp]:
    values = _masked(decision, {name: one.value for name, one in decision.lookups.items()})
    return {
        name: one.model_copy(
            update={"problem": mask.notice(one.problem)} if one.problem else {"value": values[name]}
        )
        for name, one in decision.lookups.items()
    }


def _of_this_action(decision: Decision) -> dict[str, LookedUp]:
    """After an edit, the record holds those of the earlier action until the new one is judged."""
    judged = not decision.changes or decision.expires_at or decision.status is Status.DENIED
    return decision.lookups if judged else {}


def _masked(decision: Decision, values: dict[str, Any]) -> dict[str, Any]:
    """They are stored masked, but a recheck may have added names since.

    Only as arguments are, or an agent could hide a value by calling it a secret.
    """
    if not values:
        return {}
    found = Action.model_construct(name="", arguments=values)
    mask = Mask(decision.masked, decision.request, decision.action, found, unmask=decision.unmasked)
    shown = {}
    for name, value in values.items():  # One by one, since names are keys, which can be masked too.
        alone = found.model_copy(update={"arguments": {name: value}})
        [shown[name]] = mask.action(alone).arguments.values()
    return shown


def _around(value: Any, paths: Collection[str]) -> Any:
    """What lies along these paths, with the names beside it that could make it a secret."""
    if not isinstance(value, dict):
        return None
    kept = {}
    for key, item in value.items():
        if below := [path.removeprefix(f"{key}.") for path in paths if path.startswith(f"{key}.")]:
            kept[key] = item if key in paths or item == MASKED else _around(item, below)
        elif key in paths or (isinstance(item, str) and len(item) <= _LONGEST_ROW):
            kept[key] = item
    return kept


def _at(value: Any, path: str, as_json: bool) -> str:
    """Not `null` for what lies inside something that is masked."""
    above = [value, *(value_at(value, path[:end]) for end, c in enumerate(path) if c == ".")]
    found = value_at(value, path)
    if MASKED in (found, *above):
        return MASKED
    return words.literal(found) if as_json or not plain.is_flat(found) else plain.spelled(found)


def _failure(name: str, one: LookedUp, mask: Mask) -> str:
    return words.no_value(name, mask.notice(one.problem))


def _shortened(row: str) -> str:
    return row if len(row) <= _LONGEST_ROW else row[: _LONGEST_ROW - 1] + "…"
