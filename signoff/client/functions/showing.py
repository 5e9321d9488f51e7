"""What an approver is shown: all of an argument, and what a method uses of its object."""

import inspect
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from signoff.client.functions.attributes import LOOKUPS, WRITE, Key, Path, reads
from signoff.client.functions.handles import is_foreign, is_handle
from signoff.client.functions.reader import DEEPEST, Reader, Unreadable
from signoff.errors import InvalidAction
from signoff.schemas.values import same

View = Literal["shown", "used", "settings"]
"""Each is less than the one before. "used" leaves out a table's entries that the call does not look
up. "settings" is only the text, such as an account, that the method reads and does not write."""

_LAZY = "<not computed yet>"
_NOTHING: Any = object()
_WRITES = {WRITE, "__setitem__", "append", "appendleft", "extend", "add", "write", "flush"}


def show(value: object, name: str, *, private: bool = True, home: str = "") -> Any:
    """`value` as JSON data, or InvalidAction that names it.

    Leave out `private` attributes of models and dataclasses that were just built from JSON, which
    can hold nothing else. `home` is a module whose package is the user's own, even if it is
    installed like a library.
    """
    try:
        return _Parts(private, home).whole(value)
    except Unreadable as why:
        raise InvalidAction(f"{name} cannot be shown to an approver: {why}", field=name) from None


def state(value: object, paths: Collection[Path], view: View, home: str) -> Any:
    """What those paths lead to. None if that is nothing, or only handles."""
    found = _Parts(private=True, home=home, view=view).part(value, paths, 0)
    return None if found is _NOTHING else found


def unchanged(before: Any, now: Any) -> bool:
    """A cached property may be computed meanwhile, by another call."""
    if isinstance(before, dict) and isinstance(now, dict):
        return all(unchanged(before.get(name, ...), now.get(name, ...)) for name in before | now)
    if before and isinstance(before, dict) and now is ...:
        return unchanged(before, {})
    return before == _LAZY or same(before, now)


@dataclass
class _Parts(Reader):
    view: View = "shown"

    def owner(self, method: Any) -> Any:
        found = self.part(method.__self__, reads(method.__func__), len(self.within))
        return {} if found is _NOTHING else found

    def part(self, value: Any, paths: Collection[Path], depth: int) -> Any:
        firsts = {path[0] if path else None for path in paths}
        if is_handle(value, self.home):  # Its settings that are read, not its workings.
            named = {name: getattr(value, name, None) for name in firsts if isinstance(name, str)}
            settings = {k: v for k, v in named.items() if isinstance(v, str | int | float)}
            return self._parts({k: (v, {()}) for k, v in settings.items()}, depth)
        foreign = is_foreign(value if isinstance(value, type) else type(value), self.home)
        store = isinstance(value, Collection) or hasattr(type(value), "flush")
        writes = firsts & (_WRITES if foreign and store else {WRITE})
        if writes and (writes == firsts or self.view == "settings"):
            return _NOTHING
        if not foreign and depth < DEEPEST and (found := _followed(value, paths)) is not None:
            return self._parts(found, depth)
        keys = _keys(paths) if foreign and isinstance(value, Mapping | set | frozenset) else None
        if self.view != "shown" and keys is not None:
            return self._entries(value, keys, depth)
        if self.view == "settings" and not isinstance(value, str):
            return _NOTHING
        if foreign and isinstance(value, Iterator) and not hasattr(value, "read"):
            return f"<{type(value).__name__}>"  # Every call moves it on.
        shown = self.fitted(value)
        if keys and isinstance(shown, str):
            entries = self._entries(value, keys, depth)
            return shown if entries is _NOTHING else {**entries, "...": shown}
        return shown

    def _entries(self, table: Any, keys: list[Any], depth: int) -> Any:
        entry = table.get if isinstance(table, Mapping) else lambda _: True
        return self._parts({str(key): (entry(key), {()}) for key in keys if key in table}, depth)

    def _parts(self, found: dict[str, tuple[Any, set[Path]]], depth: int) -> Any:
        parts = {name: self.part(*found[name], depth + 1) for name in sorted(found)}
        return {name: part for name, part in parts.items() if part is not _NOTHING} or _NOTHING


def _keys(paths: Collection[Path]) -> list[Any] | None:
    """The keys that are looked up, if nothing else is read."""
    read = [p[1:] if p and p[0] in LOOKUPS else p for p in paths if not (p and p[0] in _WRITES)]
    known = all(path and isinstance(path[0], Key) and path[0].known for path in read)
    return [path[0].value for path in read] if known else None


def _followed(value: Any, paths: Collection[Path]) -> dict[str, tuple[Any, set[Path]]] | None:
    """Each attribute that is read and what is read of it, through the object's own methods and
    properties. None if all of it may be."""
    found: dict[str, tuple[Any, set[Path]]] = {}
    waiting, seen = set(paths), set()
    while waiting:
        seen.add(path := waiting.pop())
        if not path or isinstance(path[0], Key):
            return None
        name, rest = path[0], path[1:]
        if isinstance(lazy := inspect.getattr_static(type(value), name, None), cached_property):
            waiting |= reads(lazy.func) - seen
            found.setdefault(name, (vars(value).get(name, _LAZY), set()))[1].add(rest)
        elif isinstance(declared := inspect.getattr_static(value, name, None), property):
            code = filter(None, (declared.fget, declared.fset))
            waiting |= {path for function in code for path in reads(function)} - seen
        elif (item := getattr(value, name, _NOTHING)) is not _NOTHING:
            if inspect.isroutine(item) and any(
                getattr(item, "__self__", None) is owner for owner in (value, type(value))
            ):
                waiting |= reads(getattr(item, "__func__", None)) - seen
            elif not isinstance(declared, staticmethod):
                found.setdefault(name, (item, set()))[1].add(rest)
    return found
