"""`extend`: makes whole policies of those that build on others, before they are validated."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from signoff.schemas.base import Misplaced, Model, suggest

Place = tuple[str | int, ...]
Problem = tuple[Place, str]

SPELLINGS = ("extend", "extends")
_BY_KEY = {"", "approval", "escalation", "checks", "checks.match_facts", "lookups"}
_BY_KEY |= {"checks.required_arguments", "roles", "people"}
_NAMED = {"rules": "rule", "limits": "limit", "lookups": "lookup"}


@dataclass
class Lineage:
    """Where in a file the parts of its whole policies are written."""

    bases: dict[str, str] = field(default_factory=dict)
    moved: dict[Place, Place] = field(default_factory=dict)
    """From a place in a whole policy to one in its own keys, or in its whole base."""

    def as_written(self, problems: Iterable[Problem]) -> list[Problem]:
        """Each problem where it can be mended, and once however many policies inherit it."""
        found: dict[tuple[Place, str], str] = {}
        problems = sorted(problems, key=lambda one: len(list(self._ancestors(one[0]))))
        # What follows the semicolon may list names, of which an heir has more.
        known = {(place, message.partition(";")[0]) for place, message in problems}
        for place, message in problems:
            origin, gist = self._origin(place), message.partition(";")[0]
            inherited = origin[:2] != place[:2]
            shared = inherited or ".".join(map(str, place[2:])) in _BY_KEY
            if shared and any((above, gist) in known for above in self._ancestors(place)):
                continue
            whose = f"as {place[1]!r} inherits it: " if inherited else ""
            found.setdefault((origin, message), whose + message)
        return [(origin, message) for (origin, _), message in found.items()]

    def _ancestors(self, place: Place) -> Iterator[Place]:
        name = place[1] if len(place) > 1 and place[0] == "policies" else None
        while name in self.bases:
            name = self.bases[name]
            yield ("policies", name, *place[2:])

    def _origin(self, place: Place) -> Place:
        while size := next((n for n in range(len(place), 2, -1) if place[:n] in self.moved), 0):
            heir, place = place[1], (*self.moved[place[:size]], *place[size:])
            if place[1] == heir:
                break
        return place


def resolve(written: dict[Any, Any]) -> tuple[dict[Any, Any], Lineage, list[Problem]]:
    """A file's policies, each whole. One whose base cannot be found is left with its own keys."""
    lineage, problems = Lineage(), list[Problem]()
    whole = dict(written)
    for name, keys in written.items():
        if not isinstance(keys, dict) or not keys.keys() & SPELLINGS:
            continue
        whole[name] = {key: value for key, value in keys.items() if key not in SPELLINGS}
        try:
            lineage.bases[name] = _base_of(name, written, lineage.bases)
        except Misplaced as error:
            problems.append((("policies", name, *error.path), error.message))
    for name in sorted(lineage.bases, key=lambda name: len(_chain(name, lineage.bases))):
        base = lineage.bases[name]
        if isinstance(whole[base], dict):
            merger = Merger(repr(base))
            whole[name] = merger.merged(whole[base], whole[name])
            for place, (inherited, origin) in merger.origins.items():
                owner = base if inherited else name
                lineage.moved["policies", name, *place] = ("policies", owner, *origin)
            problems += [(("policies", name, *place), why) for place, why in merger.clashes]
    return whole, lineage, problems


def base_in(keys: Mapping[str, Any]) -> tuple[str, Any]:
    """How the key is spelt, and its value."""
    first, *others = (key for key in SPELLINGS if key in keys)
    if others:
        raise Misplaced(others, "give extend or extends, not both")
    return first, keys[first]


def _base_of(name: str, written: dict[Any, Any], bases: dict[str, str]) -> str:
    key, base = base_in(written[name])
    if not isinstance(base, str):
        raise Misplaced([key], "must be the name of one policy; for several, make a chain of them")
    if base not in written:
        others = (str(other) for other in written if other != name)
        raise Misplaced([key], f"no policy {base!r} in this file; {suggest(base, others)}")
    if name in (chain := _chain(base, bases)):
        circle = " extends ".join(map(repr, (name, *chain)))
        raise Misplaced([key], f"{circle}, which is a circle; remove one {key}")
    return base


def _chain(name: str, bases: dict[str, str]) -> list[str]:
    chain = [name]
    while chain[-1] in bases:
        chain.append(bases[chain[-1]])
    return chain


@dataclass
class Merger:
    """Lists add up, base first; sections merge key by key; anything else is replaced."""

    base_name: str
    origins: dict[Place, tuple[bool, Place]] = field(default_factory=dict)
    """For each part of the result, whether it is the base's, and its place there."""
    clashes: list[Problem] = field(default_factory=list)

    def merged(self, base: Any, own: Any, place: Place = ()) -> Any:
        if ".".join(map(str, place)) in _BY_KEY:
            base, own = _keys_of(base), _keys_of(own)
            if isinstance(base, Mapping) and isinstance(own, Mapping):
                return self._by_key(base, own, place)
        # A role's members are replaced, since adding to them would widen who may approve.
        listed = isinstance(base, list | tuple) and isinstance(own, list | tuple)
        return self._joined(base, own, place) if listed and place[0] != "roles" else own

    def _by_key(self, base: Mapping[Any, Any], own: Mapping[Any, Any], place: Place) -> Any:
        result = {**base, **own}
        for key in base:
            here = (*place, key)
            if key not in own:
                self.origins[here] = True, here
            elif place == ("lookups",):
                self._clash(here, key)
            else:
                result[key] = self.merged(base[key], own[key], here)
        return result

    def _joined(self, base: Any, own: Any, place: Place) -> list[Any]:
        result = list(base)
        self.origins |= {(*place, index): (True, (*place, index)) for index in range(len(base))}
        taken = list(map(_name_of, base)) if place[0] in _NAMED else []
        for index, item in enumerate(own):
            if (name := _name_of(item)) and name in taken:
                self._clash((*place, index, "name"), name)
            elif not (isinstance(item, str) and item in base):
                self.origins[*place, len(result)] = False, (*place, index)
                result.append(item)
        return result

    def _clash(self, place: Place, name: object) -> None:
        """To replace it could switch off a deny rule, or change what one reads, without a word."""
        has = f"{self.base_name} already has a {_NAMED[str(place[0])]} {name!r}"
        self.clashes.append((place, f"{has}, which cannot be replaced; rename this one to add it"))


def _keys_of(value: Any) -> Any:
    """Of a model, only those that it was given: its defaults must not replace the base's values."""
    if isinstance(value, Model):
        return {key: getattr(value, key) for key in value.model_fields_set}
    return value


def _name_of(item: Any) -> Any:
    keys = _keys_of(item)
    return keys.get("name") if isinstance(keys, Mapping) else None
