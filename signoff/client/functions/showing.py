"""A Python value as an approver must see it: what it holds, not what it prints or serializes."""

import copy
import dataclasses
import inspect
import io
import os
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Collection, Iterator, Mapping, MappingView
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import lru_cache, partial
from types import MemberDescriptorType, ModuleType
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from signoff.client.functions.attributes import WHOLE, WRITE, Path, reads
from signoff.errors import InvalidAction
from signoff.schemas.request import MAX_REQUEST_BYTES
from signoff.schemas.values import plain, same

SECRET = str(SecretStr("any"))

_DEEPEST = 48  # It leaves room for the request around the value.
_SECRETS = (Secret, SecretStr, SecretBytes)
_SCALARS = (str, bytes, int, float, Decimal, complex, range, Fraction)
_SAMPLES: tuple[Any, ...] = ([], (), range(0), set(), {})
_REWINDABLE = tuple(type(iter(sample)) for sample in _SAMPLES)
_APPENDS = {"append", "appendleft", "extend", "add", "__setitem__"}
_MACHINERY = {
    *("asyncio", "concurrent", "contextvars", "logging", "multiprocessing", "queue", "random"),
    *("signoff.client", "ssl", "structlog", "loguru", "threading", "unittest", "weakref"),
}
_LIVE = ("close", "aclose", "dispose", "acquire", "__enter__", "__aenter__")


def show(
    value: object,
    name: str,
    *,
    private: bool = True,
    paths: Collection[Path] = WHOLE,
    home: str = "",
) -> Any:
    """`value` as JSON data, or InvalidAction that names it.

    Leave out `private` attributes of models and dataclasses that were just built from JSON, which
    can hold nothing else. With `paths`, only those attributes are shown. `home` is a module whose
    package is the user's own, even if it is installed like a library.
    """
    try:
        reader = _Reader(private, home.partition(".")[0])
        return reader.whole(value) if () in paths else reader.part(value, paths)
    except _Unreadable as why:
        raise InvalidAction(f"{name} cannot be shown to an approver: {why}", field=name) from None


class _Unreadable(Exception):
    pass


@dataclasses.dataclass
class _Reader:
    private: bool
    home: str
    left: int = MAX_REQUEST_BYTES
    within: list[int] = dataclasses.field(default_factory=list)

    def whole(self, value: Any) -> Any:
        if id(value) in self.within:
            return f"<the {type(value).__name__} around this>"
        self.left -= len(value) if isinstance(value, str | bytes) else 2
        if self.left < 0 or len(self.within) >= _DEEPEST:
            raise _Unreadable("it is too large" if self.left < 0 else "it is nested too deeply")
        self.within.append(id(value))
        try:
            return self._whole(value)
        finally:
            self.within.pop()

    def _whole(self, value: Any) -> Any:
        if value is None or type(value) is bool or (type(value) is str and value.isascii()):
            return value
        if isinstance(value, _SECRETS):
            return SECRET
        if isinstance(value, Enum):
            return self.whole(value.value)
        if isinstance(value, io.StringIO | io.BytesIO) and not value.closed:
            return self.whole(value.getvalue())
        if isinstance(value, io.IOBase) and isinstance(path := getattr(value, "name", None), str):
            return self.whole(f"<file {path}>")
        if type(value) not in (int, float, list, dict) and self._is_handle(value):
            return f"<{type(value).__name__}>"
        if isinstance(value, BaseModel):
            return self._model(value)
        if isinstance(value, Mapping):
            shown = {str(self.whole(key)): self.whole(item) for key, item in list(value.items())}
            if len(shown) < len(value):
                raise _Unreadable("two of its keys read the same")
            return shown
        if isinstance(value, list | tuple | deque | MappingView):
            return [self.whole(item) for item in list(value)]  # type: ignore[arg-type]
        if isinstance(value, set | frozenset):
            return sorted(map(self.whole, list(value)), key=repr)
        if isinstance(value, _REWINDABLE):
            return self.whole(list(copy.copy(value)))
        if isinstance(value, Iterator | AsyncIterator | Awaitable):
            raise _Unreadable(f"reading a {type(value).__name__} would use it up; pass a list")
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
            return self.whole(fields | (_attributes(value) if self.private else {}))
        with suppress(ValueError):
            return plain(value)
        with suppress(ValueError):
            return plain(to_jsonable_python(value))
        if isinstance(value, _SCALARS):
            text = value if isinstance(value, str) else repr(value)
            return text.encode(errors="replace").decode()
        return self._object(value)

    def _object(self, value: Any) -> Any:
        if isinstance(value, partial):
            return self.whole({"function": value.func, "args": value.args, **value.keywords})
        if inspect.isroutine(value) or isinstance(value, ModuleType):
            name = f"<{getattr(value, '__qualname__', None) or getattr(value, '__name__', '')}>"
            if not inspect.ismethod(value):
                return name
            return {"function": name, "self": self.part(value.__self__, reads(value.__func__))}
        if isinstance(value, type):
            return self.whole({"__name__": value.__name__, **self._constants(value)})
        if self._is_foreign(type(value)) and hasattr(value, "tolist"):  # An array.
            return self.whole(value.tolist())
        state = self._constants(type(value)) | _attributes(value)
        if self._is_foreign(type(value)) and state and all(name[:1] == "_" for name in state):
            # Such as a URL, whose maker knows best how it reads, unless that cuts it short.
            text = repr(value)
            if text.endswith(")") and "..." not in text and " at 0x" not in text:
                return self.whole(text)
        if isinstance(value, BaseException):
            state["args"] = value.args
        if state:
            return self.whole(state)
        with suppress(TypeError):  # What is written in C tells its state only to pickle.
            _, arguments, *rest = value.__reduce_ex__(2)
            parts = [part for part in (*arguments, *rest[:1]) if part is not type(value)]
            if any(part is not None for part in parts):
                return self.whole({type(value).__name__: parts})
        return f"<{type(value).__name__}>"

    def _model(self, model: BaseModel) -> Any:
        """A serializer's form of a field is kept only if the field can be rebuilt from it."""
        kind = type(model)
        if kind.__pydantic_root_model__:
            return self.whole(model.root)  # type: ignore[attr-defined]
        keys = {name: f.serialization_alias or name for name, f in kind.model_fields.items()}
        held = {keys.get(name, name): item for name, item in model}
        shown = self.whole(held | ((self.private and model.__pydantic_private__) or {}))
        with suppress(Exception):  # The user's serializers and validators may raise anything.
            dump = model.model_dump(by_alias=True, round_trip=True, warnings=False)
            forms = _Reader(self.private, self.home).whole(dump)
            if isinstance(dump, dict) and all(same(v, shown.get(k)) for k, v in forms.items()):
                return shown
            rebuilt = kind.model_validate(dump)
            if not isinstance(dump, dict):
                return forms if rebuilt == model else shown
            for name, key in keys.items():
                item = getattr(model, name)
                if (
                    key in forms
                    and getattr(rebuilt, name) == item
                    and _is_flat(shown[key], forms[key])
                ):
                    shown[key] = forms[key]
        return shown

    def part(self, value: Any, paths: Collection[Path]) -> Any:
        """What those paths lead to. Empty if that is nothing, or only handles."""
        if len(self.within) >= _DEEPEST:
            raise _Unreadable("it is nested too deeply")
        kind = value if isinstance(value, type) else type(value)
        if self._is_handle(value):  # Its settings, where they are read, and not its workings.
            named = {path[0]: getattr(value, path[0], None) for path in sorted(paths) if path}
            return self.whole({k: v for k, v in named.items() if isinstance(v, str | int | float)})
        if kind in (list, set, deque, dict) and _only_adds(paths):
            return {}
        found = None if self._is_foreign(kind) else _followed(value, paths)
        if found is None:
            return self.whole(value)
        self.within.append(0)
        shown = {name: self.part(*found[name]) for name in sorted(found)}
        self.within.pop()
        # An empty dict that is read is a value, and one that is only added to is not.
        return {k: v for k, v in shown.items() if v != {} or _is_read_dict(*found[k])}

    def _constants(self, kind: type) -> dict[str, Any]:
        return {
            name: item
            for base in reversed(kind.__mro__)
            if not self._is_foreign(base)
            for name, item in vars(base).items()
            if not (name.startswith(("__", "_abc_")) or callable(item) or hasattr(item, "__get__"))
        }

    def _is_foreign(self, kind: type) -> bool:
        package = str(kind.__module__).partition(".")[0]
        return package != self.home and _is_library(package)

    def _is_handle(self, value: object) -> bool:
        """A library's client, connection, lock or logger: the means of a call, not its matter."""
        kind = type(value)
        if value is os.environ:  # It holds every secret that the process has.
            return True
        if not self._is_foreign(kind) or isinstance(value, BaseModel | Mapping | Enum):
            return False
        if kind.__module__ == "builtins" or hasattr(kind, "__fspath__"):
            return False
        return (
            f"{kind.__module__}.".startswith(tuple(f"{name}." for name in _MACHINERY))
            or kind.__name__.endswith("Client")
            or (kind.__module__, kind.__name__) == ("itertools", "count")
            or any(hasattr(kind, name) for name in _LIVE)
        )


def _is_read_dict(value: object, paths: Collection[Path]) -> bool:
    return isinstance(value, Mapping) and not _only_adds(paths)


def _only_adds(paths: Collection[Path]) -> bool:
    return all(path and path[0] in _APPENDS for path in paths)


def _is_flat(held: Any, form: Any) -> bool:
    """A nested model has already chosen its own form, and a secret stays hidden."""
    return held != SECRET and not (isinstance(form, dict | list) and type(held) is type(form))


@lru_cache(maxsize=1024)
def _is_library(package: str) -> bool:
    module = sys.modules.get(package)
    places = (getattr(module, "__file__", None), *getattr(module, "__path__", ()))
    installed = any(
        f"{kind}-packages" in str(place) for place in places for kind in ("site", "dist")
    )
    return installed or package in sys.stdlib_module_names or package == "signoff"


def _attributes(value: object) -> dict[str, Any]:
    found = dict(getattr(value, "__dict__", {}))
    for base in type(value).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, MemberDescriptorType) and hasattr(value, name):
                found[name] = getattr(value, name)
    return found


def _followed(value: Any, paths: Collection[Path]) -> dict[str, tuple[Any, set[Path]]] | None:
    """Each attribute that is read and what is read of it, through the object's own methods and
    properties. None if all of it may be."""
    found: dict[str, tuple[Any, set[Path]]] = {}
    waiting, seen = set(paths), set()
    while waiting:
        seen.add(path := waiting.pop())
        if not path:
            return None
        name, rest = path[0], path[1:]
        if isinstance(declared := inspect.getattr_static(value, name, None), property):
            code = filter(None, (declared.fget, declared.fset))
            waiting |= {path for function in code for path in reads(function)} - seen
        elif rest != (WRITE,) and hasattr(value, name):
            item = getattr(value, name)
            if inspect.isroutine(item) and any(
                getattr(item, "__self__", None) is owner for owner in (value, type(value))
            ):
                waiting |= reads(getattr(item, "__func__", None)) - seen
            elif not isinstance(declared, staticmethod):
                found.setdefault(name, (item, set()))[1].add(rest)
    return found
