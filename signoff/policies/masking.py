"""Masking: what people, logs and the model may not see, and how the agent gets it back."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from signoff.errors import InvalidAction
from signoff.schemas.actions import Action
from signoff.schemas.decision import Decision
from signoff.schemas.parameters import properties, walk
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

    def __init__(self, names: Iterable[str], request: Request, *actions: Action | None) -> None:
        self._names = {_fold(part) for name in names for part in (name, name.rpartition(".")[2])}
        self._values: set[str] = set()
        self._collect([request.snapshot.facts, request.snapshot.entity_states])
        self._collect([action.arguments for action in (request.action, *actions) if action])
        space = request.action_space
        for option in space.options if space else request.options or ():
            self._collect(option.evidence)
            for part in self._secret_schemas(option.parameters):
                self._collect([part.get(key) for key in _LITERALS], secret=True)
        # A value may be quoted inside JSON text, and a longer one may hold a shorter.
        forms = {form for value in self._values for form in (value, dumps(value)[1:-1])}
        self._forms = sorted(forms, key=len, reverse=True)

    @classmethod
    def of(cls, decision: Decision) -> "Mask":
        earlier = (change.before for change in decision.changes)
        return cls(decision.masked, decision.request, decision.action, *earlier)

    def hides(self, name: str) -> bool:
        folded = _fold(name[-200:])
        return folded in self._names or folded.endswith(_USUAL)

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
                name = f"{MASKED}{index}" if self._repeats(key) and not hidden else key
                while name != key and name in value:  # Two keys must never become one.
                    name += "+"
                shown[name] = MASKED if hidden else self.data(item)
            return shown
        if isinstance(value, list | tuple):
            return [self.data(item) for item in value]
        if isinstance(value, str):
            return self.text(value)
        return MASKED if self._values and self._repeats(str(value)) else value

    def _repeats(self, text: str) -> bool:
        """Whether a key or a number is a copy of a secret."""
        return len(text) >= _DISTINCTIVE and text in self._values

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

    def _secret_schemas(self, parameters: dict[str, Any]) -> Iterable[dict[str, Any]]:
        for part in walk(parameters):
            if isinstance(declared := part.get("properties"), dict):
                yield from (s for n, s in declared.items() if self.hides(n) and isinstance(s, dict))

    def _collect(self, value: Any, *, secret: bool = False) -> None:
        if isinstance(value, dict):
            for key, item in value.items():
                self._collect(item, secret=secret or self.hides(key))
        elif isinstance(value, list):
            for item in value:
                self._collect(item, secret=secret)
        elif secret and (isinstance(value, str) or is_number(value)):
            # "Bearer abc…" is often repeated without its scheme.
            bare = re.sub(r"(?i)^(bearer|basic) +", "", str(value))
            self._values.update(v for v in (str(value), bare) if len(v.strip()) >= _SHORTEST)


def _only_value(name: str, facts: dict[str, Any], schema: dict[str, Any]) -> list[Any]:
    """The one fact of that name, at any depth, or else the argument's own default."""
    found = [v for part in walk(facts) for key, v in part.items() if _fold(key) == _fold(name)]
    if found:
        return found[:1] if all(same(value, found[0]) for value in found) else []
    return [schema[key] for key in ("default", "const") if key in schema][:1]
