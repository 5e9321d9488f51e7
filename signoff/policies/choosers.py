"""The choosers that need no model, and how a configuration names one."""

import pkgutil
import random
from collections.abc import Callable, Sequence
from typing import Any

from signoff.awaiting import awaited
from signoff.schemas.actions import Action, ActionSpace, AgentSnapshot
from signoff.schemas.llm import LlmClient

Choose = Callable[[ActionSpace, AgentSnapshot], Any]
"""Gives an action, or None to abstain."""


def first(space: ActionSpace, snapshot: AgentSnapshot) -> Action | None:
    return next(filter(None, (option.fill() for option in space.options)), None)


def at_random(seed: int | None = None) -> Choose:
    dice = random.Random(seed)

    def choose(space: ActionSpace, snapshot: AgentSnapshot) -> Action | None:
        ready = [action for option in space.options if (action := option.fill(dice.choice))]
        return dice.choice(ready) if ready else None

    return choose


def by_priority(names: Sequence[str], *, fallback: bool = False) -> Choose:
    """Without `fallback` it abstains, so that a typo in the list cannot run something else."""

    def choose(space: ActionSpace, snapshot: AgentSnapshot) -> Action | None:
        ready = {action.name: action for action in space.actions}
        listed = next((ready[name] for name in names if name in ready), None)
        return listed or (first(space, snapshot) if fallback else None)

    return choose


def load_object(target: object) -> Any:
    """Import `package.module:attr`. Anything that is not text is already the object."""
    if not isinstance(target, str):
        return target
    if ":" not in target:
        raise ValueError(f"write {target!r} as package.module:attr")
    try:
        return pkgutil.resolve_name(target)
    except Exception as error:
        raise ValueError(
            f"cannot import {target!r} ({type(error).__name__}: {error}); "
            "install its package, or put it beside the configuration"
        ) from None


def resolve_chooser(spec: object) -> Choose | LlmClient:
    """Raises ValueError if the specification names neither a chooser nor a model's client."""
    match spec:
        case "first":
            return first
        case "random":
            return at_random()
        case {"random": int(seed), **rest} if not rest and not isinstance(seed, bool):
            return at_random(seed)
        case {"priority": [*names], **rest} if all(
            isinstance(name, str) for name in names
        ) and rest in ({}, {"fallback": True}, {"fallback": False}):
            return by_priority(names, fallback=bool(rest.get("fallback")))
    if not isinstance(spec, str) or ":" in spec:
        found = load_object(spec)
        if isinstance(found, type):
            try:
                found = found()
            except Exception as error:
                raise ValueError(
                    f"{found.__name__}() raised {type(error).__name__}: {error}; "
                    "name an instance of it instead"
                ) from None
        if isinstance(found, LlmClient) and not hasattr(found, "choose"):
            return found
        choose: Choose = getattr(found, "choose", found)
        if callable(choose):
            return lambda space, snapshot: awaited(choose(space, snapshot))
    raise ValueError(
        "must be llm, first, random, {random: SEED}, {priority: [a, b], fallback: false} "
        "or package.module:attr, naming a function, or an object with choose() or complete()"
    )
