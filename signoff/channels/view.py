"""The one place where a decision is masked for a person. Channels draw what they get from here."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from signoff.channels import entries, lookups, words
from signoff.channels.explanation import explain, shadows
from signoff.channels.words.changes import differences
from signoff.machine.events import Reason
from signoff.policies.masking import MASKED, Mask
from signoff.policies.people import progress
from signoff.schemas.actions import Action, ActionSpace, AgentSnapshot, Option
from signoff.schemas.decision import Decision, Event, Status
from signoff.schemas.defaults import as_run
from signoff.schemas.evaluation import Cause, Evaluation, RuleResult
from signoff.schemas.request import Rationale, Request
from signoff.schemas.values import lookup, same
from signoff.schemas.view import Entry, Place, Question, Ruling, View

_PURPOSE = 240
_CAUSES: dict[str, str] = {
    Cause.DEFAULT: "No rule covers this action, so the policy's default applies.",
    Cause.CLAIMED: "Whoever proposed it calls it risky.",
    Cause.EARLIER: "A person was already asked about this request.",
}


def view_of(
    decision: Decision,
    *,
    explained: bool = False,
    offer: Request | None = None,
    plain_lookups: bool = False,
) -> View:
    """`offer` is what an in-process channel was handed, which a wrapper may have changed."""
    mask, request, found = Mask.of(decision), decision.request, decision.evaluation

    def say(text: str) -> str:
        return words.prose(mask.text(text)) if text else ""

    action, space, snapshot = decision.action, (offer or request).space, (offer or request).snapshot
    # The decision's own if it is the same, since a masked value can decide which defaults apply.
    if offer and offer.action and not (action and mask.action(action).same_as(offer.action)):
        action = offer.action
    option = space.option(action.name) if action else None
    flow = option if option and option.flow else None
    description = say(option.description) if option else ""
    verdicts = lookup(flow.evidence, "enabling_verdicts") if flow else ()
    behalf = f", on behalf of {request.on_behalf_of}" if request.on_behalf_of else ""
    short = any(len(voters) < need.quorum for need, voters in progress(decision))
    reason = say(decision.reason)
    return View(
        id=decision.id,
        status=decision.status,
        round=decision.round,
        tier=decision.tier,
        headline=words.headline(decision),
        warnings=[say(warning) for warning in found.warnings] if found is not None else [],
        policy=words.prose(request.policy),
        agent=words.prose(request.agent + behalf),
        # Until a worker has applied the policy, nobody knows what in the goal must be masked.
        goal=say(request.goal) if decision.fingerprint else "",
        action=words.title(action) if action else "",
        description=description,
        purpose=description if flow else _start_of(description),
        flow=flow is not None,
        enabling_verdicts=say(", ".join(str(lookup(v, "verdict_type")) for v in verdicts or ())),
        arguments=_arguments(action, mask, space, snapshot) if action else [],
        folder=_folder(request, mask) if decision.fingerprint else "",
        lookups=lookups.in_short(decision, mask, as_json=not plain_lookups),
        changed_by=decision.changes[-1].by if decision.changes else None,
        changes=_last_change(decision, mask),
        reasoning=say(decision.reasoning),
        confidence=decision.rationale.confidence if decision.rationale else None,
        edited=words.edited(decision),
        ruling=_ruling(decision),
        question=_question(decision),
        reason=reason,
        decided_by=decision.decided_by,
        overridden=decision.approved and bool(decision.decided_by) and short,
        why=say(str(Reason.of_answer(decision.reason).quoted)) if decision.decided_by else reason,
        instead=say(decision.instead),
        repeats=decision.repeats,
        withdrawn=withdrawn(decision),
        outcome=say(_outcome(decision)),
        explanation=explain(decision, mask) if explained else None,
        grant=decision.grant.id if decision.grant else None,
    )


def _arguments(
    action: Action, mask: Mask, space: ActionSpace, snapshot: AgentSnapshot
) -> list[Entry]:
    found = entries.arguments(action, mask, space, snapshot)
    if as_run(space, action) is not action:
        given, run = entries.given_and_run(action, mask, space)
        for index, (name, value) in enumerate(run.items()):  # What is bound comes after these.
            left_out = _left_out(name, value, given, ())
            found[index] = replace(found[index], defaults=frozenset(left_out))
    return found


def _left_out(key: str | int, value: Any, given: Any, place: Place) -> Iterator[Place]:
    """`given` is the list or object in which the agent did, or did not, put it."""
    if entries.is_default(key, value, given):
        yield place
    elif value is not None and value != (sent := given[key]) and type(value) is type(sent):
        for inner, item in words.inside(value):
            yield from _left_out(inner, item, sent, (*place, inner))


def _folder(request: Request, mask: Mask) -> str:
    cwd = request.metadata.get("cwd")
    return words.literal(*mask.data({"cwd": cwd}).values()) if cwd else ""


def _start_of(description: str) -> str:
    """Tools' makers write pages for a model to read."""
    if len(description) <= _PURPOSE:
        return description
    end = description.rfind(" ", _PURPOSE // 2, _PURPOSE)
    return description[: end if end > 0 else _PURPOSE] + "…"


def _last_change(decision: Decision, mask: Mask) -> list[str]:
    if not decision.changes:
        return []
    change, space = decision.changes[-1], decision.request.space
    lines = [f"Asked for: {words.prose(mask.text(change.feedback))}"] if change.feedback else []
    if decision.action and not decision.selection:
        before, after = as_run(space, change.before), as_run(space, decision.action)
        old, new = before.arguments, after.arguments
        changed = {name for name in {**old, **new} if not same(old.get(name), new.get(name))}
        found = differences(mask.action(before), mask.action(after), changed)
        lines += found or ["The action is unchanged."]
    return lines


def _ruling(decision: Decision) -> Ruling | None:
    if (found := decision.evaluation) is None:
        return None
    risky = [
        rule for rule in found.rules if rule.outcome == "matched" and rule.tier and rule.detail
    ]
    claims = []
    if claimed := decision.rationale.risk if decision.rationale else None:
        levels = ", ".join(f"{part} {level}" for part, level in claimed)
        claims.append(f"{levels} ({words.dated('as claimed', words.edited(decision))})")
    return Ruling(
        summary=words.summary(found),
        denied=found.denied,
        is_reason=decision.status is Status.WAITING or not found.needs_approval,
        risks=[words.prose(f"{rule.detail} (rule {rule.name!r})") for rule in risky] + claims,
        passed_checks=words.prose(", ".join(check.name for check in found.checks if check.passed)),
        descriptions=_descriptions(found),
        spot_check=_is_spot_check(found),
        shadows=shadows(decision),
        reasons=_reasons(found),
        levels=(*dict.fromkeys(words.prose(rule.detail) for rule in risky), *claims),
    )


def _reasons(found: Evaluation) -> tuple[str, ...]:
    """The strictest rule first. One that would have let the action pass is no reason."""
    rules = (rule for rule in found.rules if (rule.tier or 0) >= min(found.tier, 3))
    said = [_in_its_words(rule) for rule in sorted(rules, key=lambda rule: -(rule.tier or 0))]
    said += [_CAUSES[code] for code in found.causes if code in _CAUSES]
    return tuple(dict.fromkeys(said))


def _in_its_words(rule: RuleResult) -> str:
    if rule.outcome == "broken":
        return words.prose(f"Rule “{rule.name}” could not be evaluated. {rule.description}")
    return words.prose(rule.description or f"Rule “{rule.name}” applies.")


def _descriptions(found: Evaluation) -> list[str]:
    broken = ", which could not be evaluated"
    return [
        words.prose(f"{r.description} (rule {r.name!r}{broken if r.outcome == 'broken' else ''})")
        for r in sorted(found.rules, key=lambda rule: -(rule.tier or 5))
        if r.description
    ]


def _is_spot_check(found: Evaluation) -> bool:
    """A recheck that finds another reason to ask at the same tier leaves the causes alone."""
    sampled = any(code.startswith(Cause.SAMPLE.of("")) for code in found.causes)
    return sampled and not found.warnings and all((rule.tier or 5) < 3 for rule in found.rules)


def _question(decision: Decision) -> Question | None:
    requirements, deadline = decision.requirements, decision.expires_at
    if decision.status is not Status.WAITING or not requirements or not deadline:
        return None
    further = {"modify": requirements.can_modify, "override": requirements.override}
    return Question(
        quorum=words.quorum(decision),
        voters=tuple(vote.by for vote in decision.votes),
        answers=["approve", "deny", *(answer for answer, allowed in further.items() if allowed)],
        expires_at=deadline,
        approves_on_timeout=requirements.on_timeout == "approve",
    )


def _outcome(decision: Decision) -> str:
    if outcome := decision.outcome:
        return f"It {decision.execution}" + (f": {outcome.detail}" if outcome.detail else "")
    return "Unknown: it is claimed, and no outcome is recorded" if decision.claim else ""


def hides_something(text: str) -> bool:
    return MASKED in text


def withdrawn(decision: Decision) -> str:
    """Also for a list, which has no room for a view of each."""
    if not (state := words.withdrawal(decision)):
        return ""
    why = decision.revoked or f"critical values have changed: {', '.join(decision.stale)}"
    why = words.prose(Mask.of(decision).notice(why))
    return f"The approval is {state}, so it cannot be claimed: {why}"


def grounds(view: View) -> list[str]:
    """Why a person is asked and all that was looked up, for a prompt that has no Explain more.

    The view must be `explained`. No argument can pass for these: a name with a space is quoted.
    """
    ruling, found = view.ruling, (view.explanation or {}).get(words.LOOKED_UP, [])
    lines = [f"Spot check: {words.SPOT_CHECK}"] if ruling and ruling.spot_check else []
    asked = words.rules_heading(waiting=True)
    lines += [f"{asked}: {text}" for text in (ruling.descriptions if ruling else ())]
    return lines + [f"{words.LOOKED_UP}: {entry}" for entry in found]


def without_shadows(decision: Decision) -> Decision:
    """For an approver, while their answer is still to come."""
    if decision.ended or (found := decision.evaluation) is None or not found.shadows:
        return decision
    return decision.model_copy(update={"evaluation": found.model_copy(update={"shadows": ()})})


def brief(decision: Decision, action: Action, space: ActionSpace) -> str:
    """An action's arguments on one line, for a list that has no room for a view of each."""
    return entries.brief(action, Mask.of(decision), space)


def blocked(decision: Decision, space: ActionSpace) -> list[str]:
    return entries.blocked(space, Mask.of(decision))


def masked_event(decision: Decision, event: Event) -> Event:
    """The submission is the one event that is written before the policy has said what to mask."""
    details = dict(event.details)
    if not isinstance(behalf := details.pop("on_behalf_of", None), str):
        return event
    if decision.fingerprint:
        details["on_behalf_of"] = Mask.of(decision).notice(behalf)
    return event.model_copy(update={"details": details})


def masked_copy(decision: Decision) -> Decision:
    """For approvers and auditors, who get the decision's own shape."""
    if not decision.fingerprint:  # Until a worker has applied the policy, anything may be secret.
        names = {"policy": decision.policy, "agent": decision.agent}
        blank = Request(**names, action_space=ActionSpace.model_construct())
        return decision.model_copy(update={"request": blank})
    mask, request = Mask.of(decision), decision.request

    def case(rationale: Rationale | None) -> Rationale | None:
        if rationale is None:
            return None
        notes = {k: tuple(mask.data(v)) for k, v in rationale if isinstance(v, tuple)}
        return rationale.model_copy(update=notes)

    def offered(option: Option) -> Option:
        shown = {
            "description": mask.text(option.description),
            "evidence": mask.data(option.evidence),
        }
        parameters = mask.schema(option.parameters)
        declared = parameters.get("properties")
        for name, schema in declared.items() if isinstance(declared, dict) else ():
            if isinstance(schema, dict) and "default" in schema:  # It runs as an argument does.
                default = {name: option.parameters["properties"][name]["default"]}
                drawn = mask.action(Action.model_construct(name=option.name, arguments=default))
                [schema["default"]] = drawn.arguments.values()
        return option.model_copy(update={**shown, "parameters": parameters})

    space = request.space
    barred = (b.model_copy(update={"reason": mask.text(b.reason)}) for b in space.blocked)
    seen = request.snapshot.model_dump()
    asked = {
        "key": mask.data(request.key),
        "on_behalf_of": request.on_behalf_of and mask.notice(request.on_behalf_of),
        "goal": mask.text(request.goal),
        "run": mask.data(request.run),
        "metadata": mask.data(request.metadata),
        "options": None,
        "action_space": ActionSpace.model_construct(
            options=tuple(map(offered, space.options)),
            blocked=tuple(barred),
            verdicts=tuple(mask.data(space.verdicts)),
        ),
        "action": request.action and mask.action(request.action),
        "reasoning": mask.text(request.reasoning),
        "rationale": case(request.rationale),
        "snapshot": request.snapshot.model_copy(update={k: mask.data(v) for k, v in seen.items()}),
    }
    changes = (
        c.model_copy(update={"before": mask.action(c.before), "feedback": mask.text(c.feedback)})
        for c in decision.changes
    )
    return without_shadows(decision).model_copy(
        update={
            "request": request.model_copy(update=asked),
            "action": decision.action and mask.action(decision.action),
            "changes": tuple(changes),
            "lookups": lookups.masked_copy(decision, mask),
            "revoked": mask.notice(decision.revoked),
            "instead": mask.text(decision.instead),
            "reasoning": mask.text(decision.reasoning),
            "rationale": case(decision.rationale),
            "selection": None,
        }
    )
