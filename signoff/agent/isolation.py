"""Gives each run its own memory of a hook, though the user passed one object for all of them.

A copy for each run would hide the calls from a user who records them, and would miss a flag that
they set meanwhile. So only the attributes that the hook's own methods change belong to a run.
Each run starts them from their first value, and its changes are echoed on the user's object.
"""

import copy
import threading
from collections import deque
from typing import Any

_FIRST = "_signoff_first_values"  # On the hook, since several agents may share it.
_ABSENT: Any = Ellipsis
_lock = threading.Lock()


class RunHook:
    def __init__(self, hook: object) -> None:
        self._hook = hook
        self._own: dict[str, Any] = {}

    def call(self, method: str, *args: Any) -> Any:
        shared = getattr(self._hook, "__dict__", None)
        if shared is None:
            return getattr(self._hook, method)(*args)
        with _lock:
            seen = {**shared, **shared.get(_FIRST, {}), **self._own}
            before = {k: _copied(v) for k, v in seen.items() if k != _FIRST and v is not _ABSENT}
        twin = copy.copy(self._hook)
        vars(twin).clear()
        vars(twin).update(_copied(before))
        try:
            return getattr(twin, method)(*args)
        finally:
            with _lock:
                for name, new in vars(twin).items():
                    old = before.get(name, _ABSENT)
                    if new is not old and not (_is_data(new) and new == old):
                        shared.setdefault(_FIRST, {}).setdefault(name, old)
                        self._own[name] = new
                        _echo(shared, name, old, _copied(new))


def _is_data(value: object) -> bool:
    return isinstance(value, list | dict | set | deque)


def _copied(value: Any) -> Any:
    """Containers are copied all the way down. Anything else, such as a client, is shared."""
    if not _is_data(value):
        return value
    twin = copy.copy(value)
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            twin[key] = _copied(item)
    return twin


def _echo(shared: dict[str, Any], name: str, old: Any, new: Any) -> None:
    """In place where it can be, since the user may hold the container and not the hook."""
    present = shared.get(name)
    alike = type(present) is type(old) is type(new)
    if alike and isinstance(new, list | deque) and list(new)[: len(old)] == list(old):
        present.extend(list(new)[len(old) :])  # type: ignore[union-attr]
    elif alike and isinstance(new, dict | set):
        present.update(new)  # type: ignore[union-attr]
    else:
        shared[name] = new
