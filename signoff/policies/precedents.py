"""What people lately did about the same action from the same agent, and what that means for it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from signoff.policies.expressions import at, facts_read, paths_in, sources_in
from signoff.policies.known import Known
from signoff.policies.limits import Denial, SharedState
from signoff.policies.lookups import kept
from signoff.policies.masking import Mask
from signoff.policies.names import spelling
from signoff.policies.people import identity
from signoff.policies.policy import Policy
from signoff.schemas.base import dotted
from signoff.schemas.decision import Decision
from signoff.schemas.evaluation import LookedUp
from signoff.schemas.request import Request
from signoff.schemas.values import canonical, dumps, lookup, same

_LONGEST_EDIT = 600


@dataclass(frozen=True)
class Precedents:
    """Each list is newest first."""

    denials: Sequence[tuple[Denial, Decision | None]] = ()
    """With the decision of that time, unless retention has removed it."""
    edited: Sequence[Decision] = ()


def recall(
    policy: Policy, decision: Decision, earlier: Precedents, shared: SharedState, known: Known
) -> SharedState:
    """A true repeat is denied again. In other circumstances a person is asked, and is told."""
    if decision.round > 1:
        return shared
    denials = earlier.denials if policy.remember_denials else ()
    told = None
    for denial, then in denials:
        changed: list[str] = []
        if then is not None:
            changed += _differences(policy, then.request, decision.request)
            changed += _other_lookups(policy, then, kept(policy, decision, known))
        if not changed:
            return replace(shared, denial=denial)
        told = told or (
            f"this same action was {denial.reason} ({denial.decision}); "
            f"what differs now is {', '.join(changed)}"
        )
    return replace(shared, denied_before=told, notes=tuple(map(_edit, earlier.edited[:1])))


def circumstances(decision: Decision) -> tuple[object, object]:
    """Two requests for one action are twins if either of these is equal.

    It stands in for `recall`'s comparison, which takes the policy. They are for the same person,
    and either all that was said and fetched is the same, or governance made the same of it.
    """
    request, found, requirements = decision.request, decision.evaluation, decision.requirements
    assert found is not None
    assert requirements is not None
    whom, snapshot = identity(request.on_behalf_of or "", requirements), request.snapshot
    said = [snapshot.facts, snapshot.entity_states, request.goal, request.metadata]
    fetched = {name: [one.value, one.critical] for name, one in decision.lookups.items()}
    made_of_it = [
        {rule.name: rule.outcome for rule in found.rules},
        sorted(check.name for check in found.checks if not check.passed),
        {path: lookup(snapshot.facts, path) for path in decision.terms.critical_facts},
        {name: one.critical for name, one in decision.lookups.items()},
    ]
    return canonical([whom, said, fetched]), canonical([whom, made_of_it])


def _differences(policy: Policy, then: Request, now: Request) -> Iterator[str]:
    names = [spelling(request.on_behalf_of or "") for request in (then, now)]
    if len({spelling(policy._aliases.get(name, name)) for name in names}) > 1:
        yield "whom it is for"
    checks, old, new = policy.checks, then.snapshot, now.snapshot
    sources = sources_in(policy, shadows=False).values()
    read = {path for source in sources for path in facts_read(source)}
    sees_all = any(check.call for check in checks.custom)  # Nobody can tell what Python reads.
    named = (*checks.required_facts, *checks.match_facts.values(), *policy.critical_facts)
    changed = {path for path in named if not same(lookup(old.facts, path), lookup(new.facts, path))}
    for path in {()} if sees_all else read:
        if not same(at(old.facts, path), at(new.facts, path)):
            changed.add(".".join(path))
    yield from (f"the fact {path}" if path else "the facts" for path in sorted(changed))
    if not same(old.entity_states, new.entity_states) and (
        sees_all or any(path[0] == "entity_states" for one in sources for path in paths_in(one))
    ):
        yield "the entity states"
    said = [{"goal": one.goal, "metadata": one.metadata} for one in (then, now)]
    for place in sorted({one for source in sources for one in paths_in(source)}, key=str):
        if not same(at(said[0], place), at(said[1], place)):
            yield f"the {dotted(place)}"


def _other_lookups(policy: Policy, then: Decision, now: Mapping[str, LookedUp]) -> Iterator[str]:
    """Only what is read or critical counts, since many a source's answer holds the time."""
    sources = sources_in(policy, shadows=False).values()
    read = {path[1:] for one in sources for path in paths_in(one) if path[0] == "lookups"}
    read |= {(n, *path.split(".")) for n, one in policy.lookups.items() for path in one.critical}
    both = [n for n in now if n in then.lookups and not (now[n].problem or then.lookups[n].problem)]
    old, new = ({name: found[name].value for name in both} for found in (then.lookups, now))
    for path in sorted(read, key=str):
        tested = any(other[: len(path)] == path for other in read - {path})  # As by has().
        if not (tested or same(at(old, path), at(new, path))):
            yield dotted(("lookups", *path))


def _edit(earlier: Decision) -> str:
    assert earlier.action is not None
    mask, first = Mask.of(earlier), earlier.changes[0].before
    old, new = mask.action(first).arguments, mask.action(earlier.action).arguments
    parts = [
        f"{name} to {dumps(new[name])}" if name in new else f"{name} to nothing"
        for name in {**old, **new}
        if name not in old or name not in new or not same(old[name], new[name])
    ]
    if earlier.action.name != first.name:
        parts = [f"the action to {mask.action(earlier.action)}"]
    parts += [f"asking for: {mask.text(c.feedback)}" for c in earlier.changes if c.feedback]
    what = ", ".join(sorted(parts, key=len))  # So that a long one cannot push the others out.
    if len(what) > _LONGEST_EDIT:
        what = what[:_LONGEST_EDIT] + "…"
    who = ", ".join(earlier.modified_by)
    return f"{who} changed this same request earlier ({earlier.id}, now {earlier.status}): {what}"
