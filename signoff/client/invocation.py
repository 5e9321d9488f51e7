"""One call of a guarded function: everything that it will use, shown and then held to."""

from collections.abc import Mapping, Sequence
from typing import Any

from signoff.client.functions.attributes import reads
from signoff.client.functions.bound import bound_values, unwrap
from signoff.client.functions.showing import View, show, unchanged
from signoff.client.functions.tool import Tool
from signoff.errors import Conflict
from signoff.schemas.actions import Action
from signoff.schemas.decision import Decision
from signoff.schemas.request import read
from signoff.schemas.values import same


class Invocation:
    """What cannot be rebuilt from JSON is fixed: it can be read, and must stay as it is."""

    def __init__(
        self, tool: Tool, args: Sequence[Any], kwargs: Mapping[str, Any], home: str
    ) -> None:
        self._tool, self._values = tool, tool.bind(args, kwargs)
        self._home = home
        shown = {name: self._show(name) for name in self._values}
        self._objects = [n for n, v in self._values.items() if not tool.rebuilds(n, v, shown[n])]
        # In this order, so that a change between two readings is noticed.
        views: tuple[View, ...] = ("settings", "used", "shown")
        self._held = {view: self._bound(view) for view in views}
        bound = self._held["shown"]
        if twice := bound.keys() & shown.keys():
            raise TypeError(f"{tool.option.name}() got two arguments named {twice.pop()!r}")
        self._fixed = {name: shown[name] for name in self._objects} | bound
        self.action = read(Action, {"name": tool.option.name, "arguments": shown | bound})

    @property
    def option(self) -> Any:
        if not self._fixed:
            return self._tool.option
        schema = dict(self._tool.option.parameters)
        schema["properties"] = schema["properties"] | {
            name: {"const": value, "description": "Fixed by the caller, so it cannot be edited."}
            for name, value in self._fixed.items()
        }
        schema["required"] = list(dict.fromkeys([*schema["required"], *self._fixed]))
        return self._tool.option.model_copy(update={"parameters": schema})

    def run(self, decision: Decision, approved: Action) -> Any:
        """Other calls work on the same object, so it is held only as far as was relied on."""
        free = {name: v for name, v in approved.arguments.items() if name not in self._fixed}
        values = self._tool.read(approved.model_copy(update={"arguments": free}), self._values)
        values |= {name: self._values[name] for name in self._objects}
        view: View = "used" if decision.decided_by or decision.tier not in (1, 2) else "settings"
        method = unwrap(self._tool.function).method
        if reads(method, values) != reads(method, self._values):
            view = "shown"  # An edit looks up another entry.
        held = {name: self._fixed[name] for name in self._objects} | self._held[view]
        now = {name: self._show(name) for name in self._objects} | self._bound(view)
        for name in now | self._fixed:
            edited = not same(self._fixed.get(name), approved.arguments.get(name))
            if edited or not unchanged(held.get(name, ...), now.get(name, ...)):
                raise Conflict(f"{name} has changed since it was shown, so the call did not run")
        return self._tool.call(values)

    def _bound(self, view: View) -> dict[str, Any]:
        return bound_values(self._tool.function, self._home, self._values, view)

    def _show(self, name: str) -> Any:
        return show(self._values[name], name, home=self._home)
