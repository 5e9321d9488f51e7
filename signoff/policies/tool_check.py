"""Holds a policy against a list of tools: their names, their arguments and their types."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cache

from signoff.policies.cel import engine, parsers
from signoff.policies.cel.inference import Inference, Misfit, Names, Site
from signoff.policies.cel.shapes import (
    ABSENT,
    BOOLEAN,
    NUMBER,
    OBJECT,
    TEXT,
    TIME,
    UNKNOWN,
    Shape,
    list_of,
    object_of,
    of_action,
    of_kind,
)
from signoff.policies.cel.strict import respell
from signoff.policies.cel.syntax import Node
from signoff.policies.expressions import compile_expression, sources_in
from signoff.schemas.actions import Option
from signoff.schemas.base import suggest
from signoff.schemas.config import PolicySpec
from signoff.schemas.decision import Status
from signoff.schemas.inheritance import Place, Problem

Verdict = tuple[Problem, bool]
"""A problem, and whether it is surely a mistake."""


def against_tools(policy: PolicySpec, tools: Sequence[Option]) -> Iterator[Verdict]:
    known = dict.fromkeys(tool.name for tool in tools)
    trees = {place: _tree(source) for place, source in sources_in(policy).items()}
    scopes = _scopes(policy, tools, trees)

    def applying(place: Place) -> tuple[list[Names], set[str]]:
        """The tools that the `when` beside a key lets through, and the names that it spells out."""
        when = trees.get((*place[:2], "when"))
        if when is None:
            return [names for _, names in scopes], set()
        inference = Inference(known)
        passed = [names for _, names in scopes if inference.condition(when, names) is not False]
        return passed, _texts(when)

    for place, tree in trees.items():
        if tree is None:
            continue
        inference, named = Inference(known), _texts(tree)
        if place[2] in ("per", "get"):
            passed, guards = applying(place)
            named |= guards
            for names in passed:
                value = inference.shape(tree, names)
                inference.require((), value, (TEXT, NUMBER, BOOLEAN), str(place[2]))
        else:
            for _, names in scopes:
                inference.condition(tree, names)
        yield from _verdicts(place[:3], inference, named)

    for index, limit in enumerate(policy.limits):
        if limit.sum:
            inference, (passed, named) = Inference(known), applying(("limits", index))
            for names in passed:
                # A limit also adds up decimals that are written as text, and Tenor's Money.
                amount = _argument(inference, names, limit.sum)
                inference.require((), amount, (NUMBER, TEXT, OBJECT), "sum")
            yield from _verdicts(("limits", index, "sum"), inference, named)

    for name, paths in policy.checks.required_arguments.items():
        inference = Inference(known)
        inference.require_tool(name)
        yield from _verdicts(("checks", "required_arguments", name), inference, set())
        for index, path in enumerate(paths):
            inference = Inference(known)
            for names in (names for tool, names in scopes if tool == name):
                _argument(inference, names, path)
            yield from _verdicts(("checks", "required_arguments", name, index), inference, {name})

    for path in policy.checks.match_facts:
        inference = Inference(known)
        for _, names in scopes:
            _argument(inference, names, path)
        # It is compared only where it is given.
        inference.notes = [(at, one and replace(one, breaks=False)) for at, one in inference.notes]
        yield from _verdicts(("checks", "match_facts", path), inference, set())


def against_parsers(policy: PolicySpec) -> Iterator[Problem]:
    """What is misread in the results of `shell()` and `sql()`, which takes no tools to tell."""
    for place, source in sources_in(policy).items():
        if (tree := _tree(source)) and any(parsers.calls(tree)):
            inference = Inference(())
            (inference.shape if place[2] in ("per", "get") else inference.condition)(tree, {})
            yield from (problem for problem, _ in _verdicts(place[:3], inference, set()))


@cache
def _tree(source: str) -> Node | None:
    try:
        compile_expression(source)
    except ValueError:  # That is a finding of its own.
        return None
    return respell(engine.parse(source))


def _texts(tree: Node) -> set[str]:
    return {node.name or "" for node in tree.walk() if node.literal_type == "string"}


def _scopes(
    policy: PolicySpec, tools: Sequence[Option], trees: dict[Place, Node | None]
) -> list[tuple[str, Names]]:
    """Each tool's name, and the variables when it is called."""
    actions = [of_action(tool) for tool in tools]
    entry = {
        "status": Shape(frozenset([TEXT]), tuple(s.value for s in Status), path="earlier[].status"),
        "execution": of_kind(TEXT),
        "created_at": of_kind(TIME),
    }
    shared = {
        "earlier": list_of(object_of({"action": one, **entry}, "earlier[]") for one in actions),
        "now": of_kind(TIME),
    }
    scopes: list[tuple[str, Names]] = []
    for tool, action in zip(tools, actions, strict=True):
        names, fetched = {**shared, "action": action}, dict[str, Shape]()
        for lookup in policy.lookups:
            names["lookups"] = Shape(members=dict(fetched))
            when = trees.get(("lookups", lookup, "when"))
            skipped = when and Inference(()).condition(when, names) is False
            fetched[lookup] = ABSENT if skipped else UNKNOWN
        scopes.append((tool.name, {**names, "lookups": Shape(members=fetched)}))
    return scopes


def _argument(inference: Inference, names: Names, path: str) -> Shape:
    """At a dotted path, in which a key may itself hold dots."""
    shape = names["action"].member("arguments") or UNKNOWN
    while path:
        rest = path
        key, _, path = (path, "", "") if path in shape.keys else path.partition(".")
        shape = inference.member((rest,), shape, key)
    return shape


def _verdicts(place: Place, inference: Inference, named: set[str]) -> Iterator[Verdict]:
    """What suits none of the tools is a mistake, as is what breaks for one that is `named`."""
    sites: dict[Site, list[Misfit | None]] = {}
    for site, misfit in inference.notes:
        sites.setdefault(site, []).append(misfit)
    found = dict.fromkeys(inference.unknown_tools, True)
    for outcomes in sites.values():
        misfits = [one for one in outcomes if one]
        breaking = [one for one in misfits if one.breaks]
        if len(misfits) == len(outcomes):
            found[_message(misfits)] = not _may_be_meant(misfits)
        elif breaking:
            sure = [one for one in breaking if one.tool in named]
            fix = "it cannot be evaluated there, so test the action's name or use has()"
            found[_message(sure or breaking, fix)] = bool(sure)
    yield from (((place, message), is_sure) for message, is_sure in found.items())


def _may_be_meant(misfits: list[Misfit]) -> bool:
    """A rule may watch for an argument that no tool declares, unless it is one's misspelling."""
    known = {key.lower() for one in misfits for key in one.known}
    close = get_close_matches(misfits[0].word.lower(), known, cutoff=0.75)
    return any(one.may_be_meant for one in misfits) and not close


def _message(misfits: list[Misfit], fix: str = "") -> str:
    first = misfits[0]
    alike = [one for one in misfits if one.what == first.what]
    tools = list(dict.fromkeys(one.tool for one in alike if one.tool))
    if first.word and not fix:
        fix = suggest(first.word, dict.fromkeys(key for one in alike for key in one.known))
    listed = ", ".join(tools[:3]) + (f" and {len(tools) - 3} more" if len(tools) > 3 else "")
    return "; ".join(
        filter(None, (first.what + (f" ({listed})" if tools else ""), fix or first.fix))
    )
