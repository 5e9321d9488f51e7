"""Puts the secrets back into arguments that were written from a masked view."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from typing import Any

from signoff.errors import InvalidAction
from signoff.policies.masking import shapes
from signoff.policies.masking.marking import Hidden, Marker, hidden_in, leaves, show
from signoff.policies.masking.shapes import MASKED
from signoff.schemas.parameters import walk
from signoff.schemas.values import canonical, dumps, same

_URL_HOST = r"(?<![\w+.-])[\w+.-]++://[^\s/?#\"']*+"
_HOST_NAME = r"(?:host|hostname|server|proxy|endpoint|url|(?<!re|ex|im|up|ns|ss|ir)port)"
_LABELS = r"(?>[\w-]++\.(?=\w))++"
_SURE_HOSTS = (
    rf"({_URL_HOST})[^\s\"';|]*+"
    rf"|(?<![\w./-])((?:{_LABELS}{shapes.DOMAIN}\b|\d++(?:\.\d++){{3}})(?::\d++)?)"
    rf"|((?:{_HOST_NAME}[\"']?+ *+[=:][ =\"']*+|\S@)(?![\w+.-]++://)\w[\w.:-]*+)"
)
_HOSTS = re.compile(_SURE_HOSTS, re.IGNORECASE)
_HOSTS_IN_COMMAND = re.compile(
    rf"{_SURE_HOSTS}|(?<![\w./-])(?![\w-]++\.{shapes.FILE}\b(?!\.))"
    rf"({_LABELS}[A-Za-z]{{2,}}+(?::\d++)?)"
    rf"|((?:(?<!\S)(?:-[hx]|--resolve|--connect-to|ssh|nc) ++|{_HOST_NAME} ++[\"']?+)"
    r"(?![\w+.-]++://)\w[\w.:-]*+)",
    re.IGNORECASE,
)
_HOST_KEY = re.compile(rf"{_HOST_NAME}$", re.IGNORECASE)
# What else could pass a secret on: a program, a variable, or a file that is written.
_CARRIERS = re.compile(
    r"(?:^|[\n;|&(`])[ \t]*+(?>\w++=\S{0,200}+ ++){0,20}+([a-z./~][\w./-]*+)(?![=:]| =)"
    r"|(\$\{?+\w++|>++ ?+[\w./~-]++)"
)
_SQL = r"(?i:select|insert|update|delete|alter|create|drop|truncate|grant|with)\s"
_QUOTED_SQL = re.compile(rf"""(?<=[ =])(?:'{_SQL}[^'$`\\]*+'|"{_SQL}[^"$`\\]*+")""")
_OPENS_PROSE = re.compile(rf"\s*+(?:{_SQL}|(?:[A-Z][a-z']*+\s|\w++(?: \w++)?[,!]\s)(?!.* --?\w))")
_SHELL = re.compile(r"(?:^|\s)(?:--?[A-Za-z]|\w++=|[<>])|[|`]|&&|\$[A-Za-z_({]|^#!")
_PROGRAM = re.compile(r"[ \t]*+[a-z./~][\w./-]*+ (?![=:])")
_LABEL = re.compile(r"(?<![\w-])[\w-]++(?>: ?(?i:bearer|basic|token))?+[^\w-]*+$")
_ANOTHER_HOST = "the edit could send the secret to another host"


class _Unclear(Exception):
    """Why a secret cannot be put back."""


def restore(new: dict[str, Any], old: dict[str, Any], marker: Marker) -> dict[str, Any]:
    """`new` was written from what `marker` shows of `old`. Raises InvalidAction."""
    marked = marker.mark(old)
    restored = _merge_object(new, marked, top=True)
    for name, value in restored.items():
        if MASKED in dumps(value) and not same(value, old.get(name)):
            raise InvalidAction(
                f"{name} holds {MASKED} where the real value is not known", field=name
            )
    remarked = marker.mark(restored)
    for name in restored:
        if not (unnamed := _count_unnamed(marked.get(name))):
            continue
        named = sum(1 for hidden in hidden_in(marked[name]) if hidden.name)
        # Only those that came back count: the others were taken out, or typed anew.
        if (kept := dumps(new.get(name)).count(MASKED) - named) <= 0:
            continue
        if _count_unnamed(remarked.get(name)) < min(kept, unnamed):
            raise _refusal(name, "the edit would reveal the secret")
        if not _hosts_of(restored) <= _hosts_of(old):
            raise _refusal(name, _ANOTHER_HOST)
    return restored


def _refusal(name: str, why: str) -> InvalidAction:
    return InvalidAction(
        f"{name} holds {MASKED}, and {why}; undo that change, or take {MASKED} out", field=name
    )


def _count_unnamed(marked: Any) -> int:
    """How many of its secrets have no name of their own."""
    return sum(len(hidden.pieces) for hidden in hidden_in(marked) if hidden.name is None)


def _hosts_of(arguments: dict[str, Any]) -> set[str]:
    texts = (leaf for leaf in leaves(arguments) if isinstance(leaf, str))
    urls = {url.rpartition("@")[2] for text in texts for url in re.findall(_URL_HOST, text)}
    return urls | {
        str(value)
        for part in walk(arguments)
        for key, value in part.items()
        if _HOST_KEY.search(key) and "://" not in str(value)
    }


def _real(marked: Any) -> Any:
    if isinstance(marked, dict):
        return {_real(key): _real(item) for key, item in marked.items()}
    if isinstance(marked, list):
        return [_real(item) for item in marked]
    return marked.value if isinstance(marked, Hidden) else marked


def _merge(new: Any, marked: Any) -> Any:
    if not any(hidden_in(marked)):
        return new
    if same(new, show(marked)):
        return _real(marked)
    if isinstance(new, dict) and isinstance(marked, dict):
        return _merge_object(new, marked)
    if isinstance(new, list) and isinstance(marked, list):
        return _merge_items(new, marked)
    if isinstance(new, str) and isinstance(marked, Hidden) and marked.spans and MASKED in new:
        return _merge_text(new, marked)
    return new


def _merge_object(new: dict[str, Any], marked: dict[Any, Any], top: bool = False) -> dict[str, Any]:
    keys = dict(zip(show(marked), marked, strict=True))
    merged = {}
    for name, value in new.items():
        key = keys.get(name, name)
        try:
            merged[_real(key)] = _merge(value, marked[key]) if key in marked else value
        except _Unclear as why:
            raise _refusal(name, str(why)) if top else why from None
    named = (item for item in marked.values() if isinstance(item, Hidden))
    return merged | {item.name: item.value for item in named if item.name is not None}


def _merge_items(new: list[Any], marked: list[Any]) -> list[Any]:
    """Items may have moved, and one item's secret must never end up in another."""
    seen = show(marked)
    was, now = _identities(seen), _identities(new)
    places = defaultdict(list)
    for place, identity in enumerate(was):
        places[identity].append(place)
    pairs = {}
    for index, identity in enumerate(now):
        if len(now) == len(was) and identity == was[index]:
            pairs[index] = index
        elif len(places[identity]) == 1:
            pairs[index] = places[identity][0]
    edited = set(range(len(new))) - pairs.keys()
    unpaired = set(range(len(seen))) - set(pairs.values())
    if len(edited) == len(unpaired) == 1 and new[min(edited)] != MASKED:
        pairs[edited.pop()] = unpaired.pop()
    if all(isinstance(item, str) for item in (*seen, *new)) and MASKED in (line := " ".join(new)):
        _require_same_way(line, " ".join(seen), any(w.startswith("-") for w in seen))
    return [_merge(item, marked[pairs[i]]) if i in pairs else item for i, item in enumerate(new)]


def _identities(items: list[Any]) -> list[str]:
    """A bare marker is known by the item before it, such as its flag."""
    return [
        dumps(canonical([items[index - 1] if index and item == MASKED else None, item]))
        for index, item in enumerate(items)
    ]


def _merge_text(new: str, old: Hidden) -> str:
    """Each marker gets the secret that stood after the same name, and among the same hosts."""
    seen = old.shown
    if seen.count(MASKED) != len(old.spans):
        return new  # The text itself says [masked].
    _require_same_way(new, seen, _is_command(seen) or _is_command(new))
    before, after = _anchors(seen), _anchors(new)
    secrets = defaultdict(set)
    for anchor, secret in zip(before, old.pieces, strict=True):
        secrets[anchor].add(secret)
    if Counter(after) - Counter(before):
        raise _Unclear("it is not where the secret was")
    if any(len(secrets[anchor]) > 1 for anchor in after):
        raise _Unclear("it is not clear which secret belongs there")
    first, *rest = new.split(MASKED)
    return first + "".join(min(secrets[a]) + text for a, text in zip(after, rest, strict=True))


def _anchors(text: str) -> list[tuple[str, int, bool]]:
    hosts = [host.start() for host in _HOSTS.finditer(text)]
    anchors = []
    for marker in re.finditer(re.escape(MASKED), text):
        start, stop = marker.span()
        label = _LABEL.search(text[max(0, start - 80) : start])
        name = "".join(label[0].split()) if label else ""
        anchors.append((name, bisect_left(hosts, start), text[stop : stop + 1].isalnum()))
    return anchors


def _is_command(text: str) -> bool:
    """In a letter, a query or configuration, a word is neither a program nor a host."""
    lines = (line for line in text.splitlines() if MASKED in line and _PROGRAM.match(line))
    runs = _SHELL.search(text) or not all(map(shapes.is_sentence, lines))
    return bool(runs) and not _OPENS_PROSE.match(text)


def _require_same_way(new: str, seen: str, command: bool) -> None:
    def hosts(pattern: re.Pattern[str], text: str) -> list[str]:
        return [found[found.lastindex or 0] for found in pattern.finditer(text)]

    if hosts(_HOSTS, new) != hosts(_HOSTS, seen):
        raise _Unclear(_ANOTHER_HOST)
    if not command:
        return
    queries = len(_QUOTED_SQL.findall(seen))
    new, seen = (_QUOTED_SQL.sub("", text, queries) if queries else text for text in (new, seen))
    if hosts(_HOSTS_IN_COMMAND, new) != hosts(_HOSTS_IN_COMMAND, seen):
        raise _Unclear(_ANOTHER_HOST)
    if set(_CARRIERS.findall(new)) - set(_CARRIERS.findall(seen)):
        raise _Unclear("the edit could hand the secret to another program or file")
