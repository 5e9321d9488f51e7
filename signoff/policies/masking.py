"""Masking: what people, logs and the model may not see, and how the agent gets it back."""

import operator
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, ClassVar

from signoff.errors import InvalidAction
from signoff.schemas.actions import Action
from signoff.schemas.decision import Decision
from signoff.schemas.parameters import choices, properties, walk
from signoff.schemas.request import Request
from signoff.schemas.values import dumps, is_number, same

MASKED = "[masked]"

# Endings, so that db_password and X-Api-Key are secret while max_tokens is not.
_USUAL = (
    *("password", "passwords", "passwd", "passphrase", "secret", "secrets", "token"),
    *("apikey", "apikeys", "accesskey", "secretkey", "privatekey"),
    *("authorization", "cookie", "cookies", "credential", "credentials"),
)
_LITERALS = ("default", "const", "enum", "examples")  # Where a schema holds values.
_SHORTEST = 4  # Hunting for shorter values inside other text would shred that text.
_DISTINCTIVE = 9  # A shorter one may equal an amount or a name by chance, and would hide it.


@lru_cache(maxsize=4096)
def _fold(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


class Mask:
    """Hides values under secret names, and the same values wherever other text repeats them."""

    _latest: ClassVar["tuple[tuple[object, ...], Mask] | None"] = None

    def __init__(
        self,
        names: Iterable[str],
        request: Request,
        *actions: Action | None,
        unmask: Iterable[str] = (),
    ) -> None:
        self._shown = set(map(_fold, unmask))
        self._names = {_fold(part) for name in names for part in (name, name.rpartition(".")[2])}
        space = request.action_space
        options = space.options if space else request.options or ()
        data: list[Any] = [request.snapshot.facts, request.snapshot.entity_states]
        data += [action.arguments for action in (request.action, *actions) if action]
        data += [option.evidence for option in options]
        found = [item for part in walk(data) for key, item in part.items() if self.hides(key)]
        found += [
            schema.get(key)
            for part in walk([option.parameters for option in options])
            if isinstance(part.get("properties"), dict)
            for name, schema in part["properties"].items()
            if self.hides(name) and isinstance(schema, dict)
            for key in _LITERALS
        ]
        # A value may be quoted inside JSON text, and a longer one may hold a shorter.
        forms = {form for value in _spellings(found) for form in (value, dumps(value)[1:-1])}
        self._forms = sorted(forms, key=len, reverse=True)
        self._distinctive = [form for form in self._forms if len(form) >= _DISTINCTIVE]

    @classmethod
    def of(cls, decision: Decision) -> "Mask":
        """A step asks for the same mask several times, so the latest is kept."""
        parts = (decision.id, decision.masked, decision.request, decision.action, decision.changes)
        if (latest := cls._latest) and all(map(operator.is_, parts, latest[0])):
            return latest[1]
        earlier = (change.before for change in decision.changes)
        mask = cls(
            decision.masked, decision.request, decision.action, *earlier, unmask=decision.unmasked
        )
        cls._latest = (parts, mask)
        return mask

    def hides(self, name: str) -> bool:
        folded = _fold(name[-200:])
        return folded in self._names or (folded.endswith(_USUAL) and folded not in self._shown)

    def text(self, text: str) -> str:
        for form in self._forms:
            if form not in MASKED:
                text = text.replace(form, MASKED)
        return text

    def data(self, value: Any) -> Any:
        if isinstance(value, dict):
            shown = {}
            for index, (key, item) in enumerate(value.items()):
                hidden = self.hides(key)
                name = key if hidden else self._key(key, index)
                while name != key and name in value:  # Two keys must never become one.
                    name += "+"
                shown[name] = MASKED if hidden else self.data(item)
            return shown
        if isinstance(value, list | tuple):
            return [self.data(item) for item in value]
        if isinstance(value, str):
            return self.text(value)
        return MASKED if self._distinctive and self._repeats(str(value)) else value

    def _repeats(self, text: str) -> bool:
        """Whether a key or a number holds a copy of a secret."""
        return any(form in text for form in self._distinctive)

    def _key(self, key: str, index: int) -> str:
        return f"{MASKED}{index}" if self._distinctive and self._repeats(key) else key

    def action(self, action: Action) -> Action:
        return action.model_copy(update={"arguments": self.data(action.arguments)})

    def schema(self, node: Any) -> Any:
        """Parameters as the model may see them: a secret argument can only be the marker."""
        if isinstance(node, list):
            return [self.schema(item) for item in node]
        if not isinstance(node, dict):
            return self.text(node) if isinstance(node, str) else node
        shown = {
            key: self.data(part) if key in _LITERALS else self.schema(part)
            for key, part in node.items()
        }
        if isinstance(node.get("properties"), dict):
            stand_in = {"type": "string", "description": f"A secret. Write {MASKED} for it."}
            shown["properties"] = {
                name: stand_in if self.hides(name) else self.schema(part)
                for name, part in node["properties"].items()
            }
        return shown

    def restore(self, action: Action, decision: Decision) -> Action:
        """Put the real values into an action that was written from the masked view."""
        arguments = dict(action.arguments)
        option = decision.request.space.option(action.name)
        declared = properties(option.parameters) if option else {}
        earlier = decision.action.arguments if decision.action else {}
        if not (decision.action and decision.action.name == action.name):
            # Another action gets a secret only if it asks for one by that name.
            earlier = {k: v for k, v in earlier.items() if k in arguments or k in declared}
        facts = decision.request.snapshot.facts
        known = {
            name: value
            for name in arguments
            if arguments[name] == MASKED and self.hides(name)
            for value in _only_value(name, facts, declared.get(name, {}))
        }
        restored = self._merge(arguments, known | earlier)
        for name, value in restored.items():
            if MASKED in dumps(value) and not same(value, earlier.get(name)):
                raise InvalidAction(
                    f"{name} holds {MASKED} where the real value is not known", field=name
                )
        return action.model_copy(update={"arguments": restored})

    def _merge(self, new: Any, old: Any) -> Any:
        if not same(old, seen := self.data(old)) and same(new, seen):
            return old
        if isinstance(new, dict) and isinstance(old, dict):
            merged = {k: self._merge(v, old[k]) if k in old else v for k, v in new.items()}
            return merged | {key: value for key, value in old.items() if self.hides(key)}
        if isinstance(new, list) and isinstance(old, list):
            return self._merge_items(new, old)
        return new

    def _merge_items(self, new: list[Any], old: list[Any]) -> list[Any]:
        """Items may have moved, and one item's secret must never end up in another."""
        seen = self.data(old)
        if same(seen, old):
            return new
        in_place = len(new) == len(old)
        pairs = {i: i for i, item in enumerate(new) if in_place and same(item, seen[i])}
        for index, item in enumerate(new):
            twins = [i for i, view in enumerate(seen) if same(item, view)]
            if index not in pairs and len(twins) == 1:
                pairs[index] = twins[0]
        edited = set(range(len(new))) - pairs.keys()
        unpaired = set(range(len(old))) - set(pairs.values())
        if len(edited) == len(unpaired) == 1:
            pairs[edited.pop()] = unpaired.pop()
        return [self._merge(v, old[pairs[i]]) if i in pairs else v for i, v in enumerate(new)]


def _spellings(secret: Any) -> Iterator[str]:
    if isinstance(secret, dict | list):
        for item in secret.values() if isinstance(secret, dict) else secret:
            yield from _spellings(item)
    elif isinstance(secret, str) or is_number(secret):
        # "Bearer abc…" is often repeated without its scheme.
        bare = re.sub(r"(?i)^(bearer|basic) +", "", str(secret))
        yield from (text for text in (str(secret), bare) if len(text.strip()) >= _SHORTEST)


def _only_value(name: str, facts: dict[str, Any], schema: dict[str, Any]) -> list[Any]:
    """The one fact of that name, at any depth, or else the argument's default or only choice."""
    found = [v for part in walk(facts) for key, v in part.items() if _fold(key) == _fold(name)]
    if found:
        return found[:1] if all(same(value, found[0]) for value in found) else []
    allowed = choices(schema) or []
    return [schema["default"]] if "default" in schema else allowed if len(allowed) == 1 else []
