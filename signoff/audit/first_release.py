"""Reads what the first release wrote, whose trails must still verify and whose clients still run.

It masked in another way, and said how an execution went only in words. This is the one place where
a sentence is read as data. Nothing here may follow changes to today's masking or wording.
"""

import re
from collections.abc import Iterator
from itertools import chain, groupby, islice, permutations, product
from typing import Any

from signoff.schemas.decision import Decision, Outcome
from signoff.schemas.parameters import walk
from signoff.schemas.values import dumps, is_number, same

_MASKED = "[masked]"
_USUAL = (
    *("password", "passwords", "passwd", "passphrase", "secret", "secrets", "token"),
    *("apikey", "apikeys", "accesskey", "secretkey", "privatekey"),
    *("authorization", "cookie", "cookies", "credential", "credentials"),
)
_MOST_ORDERS = 720


def shows(arguments: dict[str, Any], shown: object, decision: Decision) -> bool:
    return _Mask(decision).could_show(arguments, shown)


def reports(reason: str, outcome: Outcome, decision: Decision) -> bool:
    said = "it succeeded" if outcome.success else "it failed"
    whole = f"{said}: {outcome.detail}" if outcome.detail else said
    return reason.startswith(said) or _Mask(decision).could_show(whole, reason)


class _Mask:
    def __init__(self, decision: Decision) -> None:
        request = decision.request
        self._names = {_fold(p) for name in decision.masked for p in (name, name.split(".")[-1])}
        space = request.action_space
        options = space.options if space else request.options or ()
        actions = (request.action, decision.action, *(c.before for c in decision.changes))
        data: list[Any] = [request.snapshot.facts, request.snapshot.entity_states]
        data += [action.arguments for action in actions if action]
        data += [option.evidence for option in options]
        found = [item for part in walk(data) for key, item in part.items() if self._hides(key)]
        found += [
            schema.get(key)
            for part in walk([option.parameters for option in options])
            if isinstance(part.get("properties"), dict)
            for name, schema in part["properties"].items()
            if self._hides(name) and isinstance(schema, dict)
            for key in ("default", "const", "enum", "examples")
        ]
        forms = {form for value in _spellings(found) for form in (value, dumps(value)[1:-1])}
        self._forms = sorted(forms, key=lambda form: (-len(form), form))

    def could_show(self, real: Any, shown: Any) -> bool:
        """Whether masking `real` may have given `shown`."""
        if isinstance(real, dict):
            names = [self._key(key, index, real) for index, key in enumerate(real)]
            return (
                isinstance(shown, dict)
                and shown.keys() == set(names)
                and all(
                    shown[name] == _MASKED if self._hides(key) else self.could_show(v, shown[name])
                    for name, (key, v) in zip(names, real.items(), strict=True)
                )
            )
        if isinstance(real, list):
            alike = isinstance(shown, list) and len(shown) == len(real)
            return alike and all(map(self.could_show, real, shown))
        if isinstance(real, str):
            return shown in self._texts(real)
        return same(shown, _MASKED if self._repeats(str(real)) else real)

    def _hides(self, name: str) -> bool:
        folded = _fold(name[-200:])
        return folded in self._names or folded.endswith(_USUAL)

    def _repeats(self, text: str) -> bool:
        return any(len(form) >= 9 and form in text for form in self._forms)

    def _key(self, key: str, index: int, keys: dict[str, Any]) -> str:
        name = f"{_MASKED}{index}" if self._repeats(key) and not self._hides(key) else key
        while name != key and name in keys:
            name += "+"
        return name

    def _texts(self, text: str) -> Iterator[str]:
        """Secrets of one length were replaced in any order, which matters where they overlap."""
        forms = [f for f in self._forms if f not in _MASKED and (f in text or _at_marker(f))]
        orders = [islice(permutations(tied), _MOST_ORDERS) for _, tied in groupby(forms, len)]
        for order in islice(product(*orders), _MOST_ORDERS):
            shown = text
            for form in chain(*order):
                shown = shown.replace(form, _MASKED)
            yield shown


def _at_marker(form: str) -> bool:
    """Whether it could match across the edge of a marker that an earlier replacement left."""
    return "[" in form or "]" in form


def _fold(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _spellings(secret: Any) -> Iterator[str]:
    if isinstance(secret, dict | list):
        for item in secret.values() if isinstance(secret, dict) else secret:
            yield from _spellings(item)
    elif isinstance(secret, str) or is_number(secret):
        bare = re.sub(r"(?i)^(bearer|basic) +", "", str(secret))
        yield from (text for text in (str(secret), bare) if len(text.strip()) >= 4)
