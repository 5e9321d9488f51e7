"""One decision's mask."""

import copy
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from signoff.errors import InvalidAction
from signoff.policies.masking import restoring, shapes
from signoff.policies.masking.marking import Marker, blank, hidden_in, joined, leaves, show
from signoff.policies.masking.names import Names, Path, fold
from signoff.policies.masking.repeats import Repeats
from signoff.policies.masking.shapes import MASKED, Span
from signoff.schemas.actions import Action
from signoff.schemas.decision import Decision
from signoff.schemas.parameters import choices, properties, walk
from signoff.schemas.request import Request
from signoff.schemas.values import dumps, is_number, same

_LITERALS = ("default", "const", "enum", "examples")  # Where a schema holds values.
_SHORTEST = 4  # Hunting for shorter values inside other text would shred that text.
_TAKES_URL = ("url", "uri", "dsn", "endpoint", "connectionstring")
_URL = re.compile(r"(?<![\w+.-])[\w+.-]++://[^\s\"'<>]*[^\s\"'<>.,)]")


class Mask:
    """Hides the values that secret names hold or introduce, and their copies in other text.

    Draw an action's arguments with `action`, which lets no copy hide what will be done.
    """

    _latest: ClassVar["tuple[tuple[object, ...], Mask] | None"] = None

    def __init__(
        self,
        names: Iterable[str],
        request: Request,
        *actions: Action | None,
        unmask: Iterable[str] = (),
    ) -> None:
        self._names = Names(names, unmask)
        self._said = self._done = marker = Marker(self._names)
        self._repeats = repeats = _secrets_in(request, actions, marker)
        if repeats:
            self._said = replace(marker, repeats=repeats.anywhere, whole_repeat=repeats.distinctly)
            self._done = replace(marker, repeats=repeats.in_argument)

    @classmethod
    def of(cls, decision: Decision) -> "Mask":
        """A step asks for the same mask several times, so the latest is kept."""
        names = (decision.masked, decision.unmasked)
        arguments = decision.action and decision.action.arguments
        parts = (decision.id, *names, decision.request, arguments, decision.changes)
        if (latest := cls._latest) and all(map(operator.is_, parts, latest[0])):
            mask = latest[1]
        else:
            actions = (decision.action, *(change.before for change in decision.changes))
            mask = cls(decision.masked, decision.request, *actions, unmask=decision.unmasked)
            cls._latest = (parts, mask)
        return mask._sparing(decision) if mask._repeats else mask

    def _sparing(self, decision: Decision) -> "Mask":
        """What Signoff and the policy wrote is no secret, though the agent may call it one."""
        found, repeats = decision.evaluation, self._repeats
        policy = [blocked.reason for blocked in decision.blocked[:100]]
        notices = [decision.reason, decision.revoked]
        if found is not None:
            policy += [found.reason, *(f"{r.name} {r.description}" for r in found.rules)]
            policy += [check.name for check in found.checks]
            notices += [*found.warnings, *(check.detail for check in found.checks)]
        written, noted = "\n".join(policy), "\n".join(notices)
        spared = {written[a:b] for a, b in repeats.anywhere(written)}
        spared |= {c for a, b in repeats.anywhere(noted) if not repeats.opaque(c := noted[a:b])}
        if not spared:
            return self

        def others(text: str) -> list[Span]:
            return [(a, b) for a, b in repeats.anywhere(text) if text[a:b] not in spared]

        mask = copy.copy(self)
        mask._said = replace(self._said, repeats=others)
        return mask

    def hides(self, name: str) -> bool:
        return self._names.hides(name)

    def text(self, text: str) -> str:
        """What an agent, a model, a person or an error says."""
        return blank(text, spans) if (spans := self._said.spans(text)) else text

    def notice(self, text: str) -> str:
        """What Signoff or the policy says. Its words stay, whatever the agent calls a secret."""
        return blank(text, joined(self._repeats.in_notice(text))) if self._repeats else text

    def data(self, value: Any) -> Any:
        """Facts, and whatever else is not about to be done."""
        return show(self._said.mark(value))

    def action(self, action: Action) -> Action:
        return action.model_copy(update={"arguments": show(self._done.mark(action.arguments))})

    def schema(self, node: Any, path: Path = ()) -> Any:
        """Parameters as the model may see them: a secret argument can only be the marker."""
        if isinstance(node, list):
            return [self.schema(item, path) for item in node]
        if not isinstance(node, dict):
            return self.text(node) if isinstance(node, str) else node
        shown: dict[str, Any] = {}
        for key, part in node.items():
            if key in _LITERALS:
                shown[key] = show(self._said.mark(part, path))
            elif key == "properties" and isinstance(part, dict):
                shown[key] = {name: self._property(name, part[name], path) for name in part}
            else:
                shown[key] = self.schema(part, path)
        return shown

    def _property(self, name: str, schema: Any, path: Path) -> Any:
        switch = isinstance(schema, dict) and schema.get("type") == "boolean"
        if self._names.conceals(name, switch or None, path):
            return {"type": "string", "description": f"A secret. Write {MASKED} for it."}
        return self.schema(schema, (*path, name))

    def restore(self, action: Action, decision: Decision) -> Action:
        """Put the real values into an action that was written from the masked view."""
        if decision.action is None and MASKED not in dumps(action.arguments):
            return action
        arguments = dict(action.arguments)
        option = decision.request.space.option(action.name)
        declared = properties(option.parameters) if option else {}
        earlier = decision.action.arguments if decision.action else {}
        if not (decision.action and decision.action.name == action.name):
            # Another action gets a secret only if it asks for one by that name.
            earlier = {k: v for k, v in earlier.items() if k in arguments or k in declared}
        seen = show(self._done.mark(earlier))
        known: dict[str, Any] = {}
        for name, value in action.arguments.items():
            schema = declared.get(name, {})
            if self.hides(name):
                if value == MASKED:
                    facts = decision.request.snapshot.facts
                    known.update((name, only) for only in _only_value(name, facts, schema))
            elif MASKED in dumps(value) and not same(value, seen.get(name)):
                offered = _offered(name, decision.request, schema)
                fits = [v for v in offered if same(show(self._done.mark(v, (name,))), value)]
                if fits and all(same(other, fits[0]) for other in fits):
                    arguments[name] = fits[0]
        try:
            restored = restoring.restore(arguments, known | earlier, self._done)
        except InvalidAction as refusal:
            # A dialog that an earlier release opened hides every copy of a secret.
            if same(self.data(earlier), seen):
                raise
            try:
                restored = restoring.restore(arguments, known | earlier, self._said)
            except InvalidAction:
                raise refusal from None
        return action.model_copy(update={"arguments": restored})


def _secrets_in(request: Request, actions: Iterable[Action | None], marker: Marker) -> Repeats:
    space = request.action_space
    options = space.options if space else request.options or ()
    data: list[Any] = [request.snapshot.facts, request.snapshot.entity_states, request.metadata]
    data += [action.arguments for action in (request.action, *actions) if action]
    data += [request.goal, request.reasoning, *(option.evidence for option in options)]
    data += [
        {name: schema[key]}
        for part in walk([option.parameters for option in options])
        if isinstance(part.get("properties"), dict)
        for name, schema in part["properties"].items()
        if isinstance(schema, dict)
        for key in _LITERALS
        if key in schema
    ]
    secrets: set[str] = set()
    listed: set[str] = set()
    for part in filter(None, data):
        for hidden in hidden_in(marker.mark(part)):
            found = set(_spellings(hidden.pieces))
            if hidden.spans:  # A common word that was taken for a secret would shred prose.
                found = {text for text in found if len(text) >= 8 or not text.isalpha()}
            secrets |= found
            if hidden.name and marker.names.listed(hidden.name):
                listed |= found
    return Repeats(secrets, listed)


def _spellings(secret: Any) -> Iterator[str]:
    if isinstance(secret, dict | list | tuple):
        for item in secret.values() if isinstance(secret, dict) else secret:
            yield from _spellings(item)
    elif isinstance(secret, str) or is_number(secret):
        # "Bearer abc…" is often repeated without its scheme.
        forms = (str(secret), shapes.without_scheme(str(secret)))
        yield from (text for text in forms if len(text.strip()) >= _SHORTEST)


def _facts_named(name: str, facts: dict[str, Any]) -> list[Any]:
    return [v for part in walk(facts) for key, v in part.items() if fold(key) == fold(name)]


def _only_value(name: str, facts: dict[str, Any], schema: dict[str, Any]) -> Sequence[Any]:
    """The one fact of that name, at any depth, or else the argument's default or only choice."""
    if found := _facts_named(name, facts):
        return found[:1] if all(same(value, found[0]) for value in found) else []
    allowed = choices(schema) or []
    return [schema["default"]] if "default" in schema else allowed if len(allowed) == 1 else []


def _offered(name: str, request: Request, schema: dict[str, Any]) -> list[Any]:
    """What an argument may be a copy of, though part of it was masked."""
    facts = request.snapshot.facts
    found = [*_facts_named(name, facts), *(choices(schema) or ()), schema.get("default")]
    if fold(name).endswith(_TAKES_URL):  # A URL takes its secret only to its own host.
        texts = (leaf for leaf in leaves([request.goal, facts]) if isinstance(leaf, str))
        found += [url for text in texts for url in _URL.findall(text)]
    return [value for value in found if MASKED not in dumps(value)]
