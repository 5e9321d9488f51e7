"""Marks the secrets in a JSON value: by their names, in pairs, and inside its text."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from signoff.policies.masking import in_diffs, in_text, shapes, shell
from signoff.policies.masking.names import Names, Path, fold
from signoff.policies.masking.shapes import MASKED, Span
from signoff.schemas.values import JSON_STRING, MAX_DEPTH, STRICT, is_number

_NAME_KEYS = {"name", "key", "header", "field", "variable", "parameterkey", "parametername"}
_VALUE_KEYS = {"value", "val", "values", "parametervalue"}
_LABEL_KEYS = {"type", "description", "comment", "enabled", "disabled", "secret", "sensitive"}
_JSON_SCALAR = re.compile(rf'{JSON_STRING}|[^\s,:\[\]{{}}"]++')
_JSON_START = re.compile(r'"?[\[{][\s\[{]{0,40}+\\?"')
_JSON_RUN = re.compile(rf"(?={_JSON_START.pattern})(?>{JSON_STRING}|[\w\s,:.+\[\]{{}}-])++")
_JSON_COLON = re.compile(r"\s*+:")
_JSON_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|.", re.DOTALL)
_MOST_NESTED = 4  # JSON text inside JSON text. Deeper still, it is searched as any other text.


@dataclass(frozen=True, eq=False)
class Hidden:
    """Takes the place of a value or a key that is masked, wholly or in `spans`."""

    value: Any
    spans: Sequence[Span] = ()
    name: str | None = None
    """Set if it is hidden for its own name."""

    @property
    def pieces(self) -> list[Any]:
        return [self.value[start:stop] for start, stop in self.spans] or [self.value]

    @property
    def shown(self) -> str:
        return blank(self.value, self.spans) if self.spans else MASKED


def blank(text: str, spans: Sequence[Span]) -> str:
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return MASKED.join(text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))


def joined(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that overlap made one."""
    result: list[Span] = []
    for start, stop in sorted(spans):
        if result and start < result[-1][1]:
            result[-1] = (result[-1][0], max(stop, result[-1][1]))
        else:
            result.append((start, stop))
    return result


def show(marked: Any) -> Any:
    if isinstance(marked, dict):
        shown = {}
        for index, (key, item) in enumerate(marked.items()):
            name = key.shown if isinstance(key, Hidden) else key
            while name is not key and (name in marked or name in shown):  # Two must stay two.
                name += str(index)
            shown[name] = show(item)
        return shown
    if isinstance(marked, list):
        return [show(item) for item in marked]
    return marked.shown if isinstance(marked, Hidden) else marked


def leaves(value: Any) -> Iterator[Any]:
    """Every key, and every value that holds no other, in the order in which JSON writes them."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from leaves(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def hidden_in(marked: Any) -> Iterator[Hidden]:
    return (leaf for leaf in leaves(marked) if isinstance(leaf, Hidden))


@dataclass(frozen=True)
class Marker:
    names: Names
    repeats: Callable[[str], Sequence[Span]] = field(default=lambda _: ())
    """Finds what else is to be hidden in text."""
    whole_repeat: Callable[[str], bool] | None = None
    """Whether a key or a number is to be hidden."""
    nested: int = 0
    searched: dict[str, Sequence[Span]] = field(default_factory=dict)
    """A step shows the same text several times."""

    def mark(self, value: Any, path: Path = (), *, in_list: bool = False) -> Any:
        """A copy with `Hidden` in place of whatever is masked."""
        if isinstance(value, str):
            doubted = path and self.names.suspects(path[-1], value, path[:-1])
            return Hidden(value) if doubted else self._text(value)
        if isinstance(value, dict):
            paired = self._paired_key(value, in_list)
            marked = {}
            for key, item in value.items():
                if self.names.conceals(key, item, path):
                    marked[key] = Hidden(item, name=key)
                else:
                    inner = Hidden(item) if key == paired else self.mark(item, (*path, key))
                    marked[self._key(key)] = inner
            return marked
        if isinstance(value, list | tuple):
            return [self._item(value, index, path, in_list) for index in range(len(value))]
        repeated = self.whole_repeat and is_number(value) and self.whole_repeat(str(value))
        return Hidden(value) if repeated else value

    def spans(self, text: str, *more: Span) -> list[Span]:
        found = [*self._named(text), *self.repeats(text), *more]
        return found and joined(found)

    def _text(self, text: str, *more: Span) -> str | Hidden:
        return Hidden(text, spans) if (spans := self.spans(text, *more)) else text

    def _key(self, key: str) -> str | Hidden:
        if self.whole_repeat and self.whole_repeat(key):
            return Hidden(key)
        spans = self._named(key) if "=" in key or ":" in key else ()
        return Hidden(key, joined(spans)) if spans else key

    def _named(self, text: str) -> Sequence[Span]:
        if (spans := self.searched.get(text)) is None:
            likely = len(text) >= 5 and in_text.may_hold_secret(text, self.names)
            spans = self.searched[text] = self._search(text) if likely else ()
        return spans

    def _search(self, text: str) -> Sequence[Span]:
        if self.nested >= _MOST_NESTED:
            return in_text.find(text, self.names)
        if text.lstrip()[:1] in '{["':
            with suppress(ValueError, RecursionError):
                return list(self._in_json(text, STRICT.decode(text)))
        return [*self._in_text(text), *in_diffs.find(text, self._in_text)]

    def _in_text(self, text: str) -> list[Span]:
        return [*in_text.find(text, self.names), *self._in_quoted_json(text)]

    def _in_quoted_json(self, text: str) -> Iterator[Span]:
        """JSON inside other text, such as a command, where it may hide only what cannot run."""
        for run in _JSON_RUN.finditer(text):
            part, offset, end = run[0], run.start(), 0
            literal = text[offset - 1 : offset] == "'"
            with suppress(ValueError, RecursionError):
                while opening := _JSON_START.search(part, end):
                    data, end = STRICT.raw_decode(part, start := opening.start())
                    for a, b in self._in_json(part[start:end], data):
                        if shell.does_nothing(part[start + a : start + b], literal=literal):
                            yield offset + start + a, offset + start + b

    def _in_json(self, text: str, data: Any) -> Iterator[Span]:
        level = [data]
        for _ in range(MAX_DEPTH):  # Or the result would depend on the room left on the stack.
            parts = (part.values() if isinstance(part, dict) else part for part in level)
            level = [i for p in parts for i in p if isinstance(i, dict | list)]
        if level:
            raise ValueError("too deep")
        tokens = _JSON_SCALAR.finditer(text)
        for leaf in leaves(Marker(self.names, nested=self.nested + 1).mark(data)):
            if not isinstance(leaf, Hidden):
                next(tokens)
                continue
            for part in leaves(leaf.value):
                start, stop = (token := next(tokens)).span()
                if _JSON_COLON.match(text, stop) and part is not leaf.value:
                    continue  # A key inside a secret.
                if not isinstance(part, str):
                    yield from [(start, stop)] if is_number(part) else []
                elif leaf.spans:
                    places = [c.start() for c in _JSON_CHARACTER.finditer(text, start + 1, stop)]
                    yield from ((places[a], places[b]) for a, b in leaf.spans)
                elif part and not shapes.SUBSTITUTES.search(token[0][1:-1]):  # A shell may get it.
                    yield start + 1, stop - 1

    def _paired_key(self, pair: dict[str, Any], in_list: bool) -> str | None:
        """`value`, in {"name": "Authorization", "value": …}."""
        keys = {fold(key): key for key in pair if len(key) < 20}
        if keys.keys().isdisjoint(_VALUE_KEYS):
            return None
        names = [pair[keys[key]] for key in sorted(keys.keys() & _NAME_KEYS)]
        key = keys[min(keys.keys() & _VALUE_KEYS)]
        # Beside other fields, `name` may have been added only to hide the amount in `value`.
        alone = len(pair) - len(keys.keys() & _LABEL_KEYS) == 2
        paired = (self.names.pairs(name, pair[key], alone=alone, in_list=in_list) for name in names)
        return key if any(paired) else None

    def _item(self, items: Sequence[Any], index: int, path: Path, in_list: bool) -> Any:
        """An item of a list may be the second of a pair, or a word of a command."""
        item, program = items[index], items[0]
        before = items[index - 1] if index else None
        flag = before if isinstance(before, str) and before[:1] == "-" and len(before) < 99 else ""
        alone = in_list and len(items) == 2
        if not (flag or program == "passwd") and self.names.pairs(before, item, alone=alone):
            return Hidden(item)
        if not (isinstance(program, str) and isinstance(item, str) and (flag or item[:2] == "-p")):
            return self.mark(item, path, in_list=True)
        lead = f"{'docker login' if 'login' in items[:2] else program[-40:]} {flag}"
        lead, end = (f'{lead} "', '"') if flag and item[:1] != "-" else (f"{lead} ", "")
        spans = [(a - len(lead), b - len(lead)) for a, b in self._named(lead + item + end)]
        return self._text(item, *((a, b) for a, b in spans if a >= 0 and b <= len(item)))
