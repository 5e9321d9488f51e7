"""A Python value as an approver must see it: what it holds, not what it prints or serializes."""

import copy
import dataclasses
import inspect
import io
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping, MappingView, Sized
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from itertools import islice
from tempfile import SpooledTemporaryFile
from types import MemberDescriptorType, ModuleType
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from signoff.client.functions.handles import is_foreign, is_handle, is_live
from signoff.schemas.request import MAX_REQUEST_BYTES
from signoff.schemas.values import dumps, plain, same

SECRET = str(SecretStr("any"))

DEEPEST = 48  # It leaves room for the request around the value.
_STORE = 100_000  # Characters of one attribute. Several must fit in a request.
_SECRETS = (Secret, SecretStr, SecretBytes)
_SCALARS = (str, bytes, int, float, Decimal, complex, range, Fraction)
_SAMPLES: tuple[Any, ...] = ([], (), range(0), set(), {})
_REWINDABLE = tuple(type(iter(sample)) for sample in _SAMPLES)


class Unreadable(Exception):
    pass


@dataclasses.dataclass
class Reader(ABC):
    private: bool
    home: str
    left: int = MAX_REQUEST_BYTES
    within: list[int] = dataclasses.field(default_factory=list)

    def whole(self, value: Any) -> Any:
        if id(value) in self.within:
            return f"<the {type(value).__name__} around this>"
        self.left -= len(value) if isinstance(value, str | bytes) else 2
        if self.left < 0 or len(self.within) >= DEEPEST:
            raise Unreadable("it is too large" if self.left < 0 else "it is nested too deeply")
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
        if type(value) not in (int, float, list, dict):
            if is_handle(value, self.home):
                return f"<{type(value).__name__}>"
            if is_live(value, self.home):
                return self.whole(_contents(value, self.left))
        if isinstance(value, BaseModel):
            return self._model(value)
        if isinstance(value, Mapping):
            entries = value.copy() if type(value) is dict else dict(value)  # Threads may add to it.
            if isinstance(value, dict) and not is_foreign(type(value), self.home):
                entries |= {f".{k}": v for k, v in attributes(value).items() if k not in value}
            shown = {str(self.whole(key)): self.whole(item) for key, item in entries.items()}
            if len(shown) < len(entries):
                raise Unreadable("two of its keys read the same")
            return shown
        if isinstance(value, list | tuple | deque | MappingView):
            return [self.whole(item) for item in list(value)]  # type: ignore[arg-type]
        if isinstance(value, set | frozenset):
            return sorted(map(self.whole, list(value)), key=repr)
        if isinstance(value, _REWINDABLE):
            return self.whole(list(islice(copy.copy(value), self.left)))
        if isinstance(value, Iterator | AsyncIterator | Awaitable):
            raise Unreadable(f"reading a {type(value).__name__} would use it up; pass a list")
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
            return self.whole(fields | (attributes(value) if self.private else {}))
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
            return {"function": name, "self": self.owner(value)}
        if isinstance(value, type):
            return self.whole({"__name__": value.__name__, **self.constants(value)})
        if is_foreign(type(value), self.home) and hasattr(value, "tolist"):  # An array.
            return self.whole(value.tolist())
        state = self.constants(type(value)) | attributes(value)
        if is_foreign(type(value), self.home) and state and all(name[:1] == "_" for name in state):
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
            forms = type(self)(self.private, self.home).whole(dump)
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

    @abstractmethod
    def owner(self, method: Any) -> Any:
        """The object of a bound method."""

    def fitted(self, value: Any, room: int = _STORE) -> Any:
        """An object's state, which never stops a call: what cannot be shown in `room` is named."""
        with suppress(Unreadable):
            shown = dataclasses.replace(self, left=room).whole(value)
            if len(dumps(shown)) <= room:
                return shown
        kind = value if isinstance(value, type) else type(value)
        members = dict(value) if isinstance(value, Mapping) else {}
        if not (members or isinstance(value, type) or is_foreign(kind, self.home)):
            members = attributes(value)
        members = self.constants(kind) | members
        # A payee's history must not hide its account.
        if members and (share := room // len(members)) >= 500 and len(self.within) < DEEPEST:
            inner = dataclasses.replace(self, within=[*self.within, id(value)])
            return {str(name): inner.fitted(item, share) for name, item in members.items()}
        size = f" of {len(value):,}" if isinstance(value, Sized) else ""
        return f"<{kind.__name__}{size}>"

    def constants(self, kind: type) -> dict[str, Any]:
        return {
            name: item
            for base in reversed(kind.__mro__)
            if not is_foreign(base, self.home)
            for name, item in vars(base).items()
            if not (name.startswith(("__", "_abc_")) or callable(item) or hasattr(item, "__get__"))
        }


def _contents(value: Any, limit: int) -> Any:
    """What a file or a response holds, read without moving it on."""
    if isinstance(value, SpooledTemporaryFile):
        value = value._file
    with suppress(AttributeError, OSError, ValueError):
        if isinstance(value, io.StringIO | io.BytesIO):
            return value.getvalue()
        if hasattr(value, "read") and isinstance(path := getattr(value, "name", None), str):
            return f"<file {path}>"
        if isinstance(value, io.IOBase):
            if not value.readable():
                return f"<{type(value).__name__}>"
            value.flush()
            if isinstance(inner := getattr(value, "buffer", None), io.BytesIO):
                return inner.getvalue()
            return os.pread(value.fileno(), limit + 1, 0)
        if (held := attributes(value)) and all(isinstance(v, bytes) for v in held.values()):
            return held  # Such as the body of a request.
        if isinstance(body := value._content, bytes):  # Asking for `content` would download it.
            return {"status_code": value.status_code, "headers": value.headers, "content": body}
    raise Unreadable(f"a {type(value).__name__} cannot be read in place; pass what it holds")


def _is_flat(held: Any, form: Any) -> bool:
    """A nested model has already chosen its own form, and a secret stays hidden."""
    return held != SECRET and not (isinstance(form, dict | list) and type(held) is type(form))


def attributes(value: object) -> dict[str, Any]:
    found = dict(getattr(value, "__dict__", {}))
    for base in type(value).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, MemberDescriptorType) and hasattr(value, name):
                found[name] = getattr(value, name)
    return found
