"""Gives each run its own memory of a hook, though the user passed one object for all of them.

A copy for each run would hide the calls from a user who records them, and would miss a flag that
they set meanwhile. So only the attributes that the hook's own methods change belong to a run.
Each run starts them from their first value, and its changes are echoed on the user's object.
The same goes for the hooks that a hook holds, which is how several are combined.
"""

import copy
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from signoff.awaiting import awaited

_FIRST = "_signoff_first_values"  # On the hook, since several agents may share it.
_ABSENT: Any = Ellipsis
_METHODS = ("should_stop", "compress", "should_orchestrate")
_lock = threading.Lock()


class RunHooks:
    def __init__(self) -> None:
        self._own: dict[int, tuple[object, dict[str, Any]]] = {}
        """By the hook's id. The hook is held too, so that its id is not used again."""

    def call(self, hook: object, method: str, *args: Any, **kwargs: Any) -> Any:
        """The method runs on a twin of the hook, which has this run's attributes."""
        twins: dict[int, Any] = {}
        originals: dict[int, Any] = {}
        befores: dict[int, dict[str, Any]] = {}

        def twin_of(value: Any) -> Any:
            is_hook = value is hook or any(hasattr(type(value), name) for name in _METHODS)
            if is_hook and hasattr(value, "__dict__") and id(value) not in twins:
                shared, (_, own) = vars(value), self._own.setdefault(id(value), (value, {}))
                seen = {**shared, **shared.get(_FIRST, {}), **own}
                before = _copied(
                    {k: v for k, v in seen.items() if k != _FIRST and v is not _ABSENT}
                )
                twins[id(value)] = twin = copy.copy(value)
                originals[id(twin)], befores[id(value)] = value, before
                vars(twin).clear()
                vars(twin).update(_copied(before, twin_of))
            return twins.get(id(value), value)

        with _lock:
            twin = twin_of(hook)
        try:
            return awaited(getattr(twin, method)(*args, **kwargs))
        finally:
            with _lock:
                for key, twin in twins.items():
                    after = _copied(vars(twin), lambda value: originals.get(id(value), value))
                    self._keep(key, befores[key], after)

    def _keep(self, key: int, before: dict[str, Any], after: dict[str, Any]) -> None:
        hook, own = self._own[key]
        for name, new in after.items():
            old = before.get(name, _ABSENT)
            if new is not old and not (_is_data(new) and new == old):
                vars(hook).setdefault(_FIRST, {}).setdefault(name, old)
                own[name] = new
                _echo(vars(hook), name, old, _copied(new))


def _is_data(value: object) -> bool:
    return isinstance(value, list | dict | set | deque) or type(value) is tuple


def _copied(value: Any, swap: Callable[[Any], Any] = lambda value: value) -> Any:
    """Containers are copied all the way down. Anything else, such as a client, goes to `swap`."""
    if not _is_data(value):
        return swap(value)
    if isinstance(value, tuple):
        return tuple(_copied(item, swap) for item in value)
    twin = copy.copy(value)
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            twin[key] = _copied(item, swap)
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
