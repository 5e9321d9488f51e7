"""The inline driver: the workers' own steps, in a loop, in the caller's process."""

import contextvars
import threading
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from queue import Empty, SimpleQueue

from signoff.awaiting import Overdue, awaited
from signoff.inline.cases import WATCHERS, Case, now, with_inner_lookups
from signoff.llm.prompt import build_prompt
from signoff.llm.replies import ask
from signoff.machine import answers, steps
from signoff.machine.clock import escalate, tick
from signoff.machine.edges import Edge, Transition, move
from signoff.machine.events import Reason
from signoff.machine.selection import select
from signoff.policies.masking import Mask
from signoff.policies.people import Person
from signoff.policies.policy import NOBODY, Policy
from signoff.schemas.actions import Action, Option
from signoff.schemas.approval import (
    ASKING,
    OVER,
    ApprovalChannel,
    Approved,
    Rejected,
    Substitute,
    Timeout,
)
from signoff.schemas.decision import Decision, Delivery, Status
from signoff.schemas.evaluation import Requirements, Role
from signoff.schemas.llm import DEFAULT_MODEL, LlmClient
from signoff.schemas.request import Request, read
from signoff.threads import in_background


class _ChannelUser(Person):
    """Where the policy names no role, whoever is behind the channel is the approver."""

    def holds(self, role: Role | None, requirements: Requirements) -> bool:
        return role == NOBODY or super().holds(role, requirements)


def drive(
    request: Request,
    policy: Policy,
    *,
    client: LlmClient | None = None,
    channel: ApprovalChannel | None = None,
) -> Decision:
    """Take a request to its ending. An invalid substitute raises InvalidAction."""
    with Case(steps.submit(request, now()).decision, policy) as case:
        while not (decision := case.decision).ended:
            if decision.status is Status.PROPOSING:
                case.take(steps.propose(decision, case.policy, now()))
            elif decision.status is Status.SELECTING:
                case.take(_select(decision, case.policy, client or policy._client))
            elif decision.status is Status.REVIEWING:
                case.review()
            else:
                _wait(case, channel)
    return decision


def _select(decision: Decision, policy: Policy, client: LlmClient | None) -> Transition:
    if client is None:
        why = Reason("the policy's chooser is llm, but it was given no client")
        return move(decision, now(), Edge.FAIL, why)
    if decision.selection and decision.selection.retry_at:
        time.sleep(max(0, (decision.selection.retry_at - now()).total_seconds()))
    prompt = build_prompt(decision, policy, DEFAULT_MODEL)
    reply = ask(client, prompt)
    return select(decision, policy, now(), model=prompt.model, reply=reply)


def _wait(case: Case, channel: ApprovalChannel | None) -> None:
    decision = case.decision
    proposed, deadline = decision.action, decision.expires_at
    assert proposed is not None
    assert deadline is not None
    if channel is None:
        needs = f"it needs a person ({decision.reason}), but the policy has no approval channel"
        case.take(move(decision, now(), Edge.FAIL, Reason(needs)))
        return
    decision = decision.model_copy(update={"delivery": Delivery(state="delivered")})
    mask, snapshot = Mask.of(decision), decision.request.snapshot
    # Copies, so that a channel cannot alter what it approves, or what that is checked against.
    action = mask.action(proposed)
    space = decision.space.detached()
    snapshot = snapshot.model_copy(update={"facts": mask.data(snapshot.facts)})

    result = _until(deadline, decision, lambda: channel.request_approval(action, space, snapshot))
    at = max(now(), deadline) if isinstance(result, Timeout) else now()
    asked = escalate(decision, now()).decision  # No sweeper has done so meanwhile.
    done = _answered(asked, result, mask, at)

    def once_rechecked(current: Decision) -> Transition:
        if current is asked:
            return done
        again = _answered(current, result, mask, at)
        # A yes to a lesser question, or from someone who may no longer give it, is asked for anew.
        outdated = current.tier != asked.tier or again.decision.status is Status.FAILED
        return Transition(current) if outdated and not isinstance(result, Timeout) else again

    if done.decision.approved:
        case.settle(asked, once_rechecked)
    else:
        case.take(done)


def _answered(decision: Decision, result: object, mask: Mask, at: datetime) -> Transition:
    if isinstance(result, Timeout):
        return tick(decision, at)
    if isinstance(result, Approved | Rejected | Substitute):
        done = _take(decision, result, mask, at)
        if not done.refusal or done.decision.ended:
            return done
        why = Reason("the answer was refused", done.refusal)
    elif isinstance(result, BaseException):
        why = Reason(f"the approval channel raised {type(result).__name__}", result)
    else:
        why = Reason(
            f"the approval channel returned a {type(result).__name__}; it must return "
            "Approved(), Rejected(), Substitute(action) or Timeout()"
        )
    return move(decision, now(), Edge.FAIL, why)


def _take(
    decision: Decision, result: Approved | Rejected | Substitute, mask: Mask, at: datetime
) -> Transition:
    person = _ChannelUser(result.by, "channel", decision.round)
    if isinstance(result, Rejected):
        return answers.deny(decision, person, at, reason=result.reason, instead=result.instead)
    if isinstance(result, Substitute) and decision.action:
        given: object = result.action
        action = read(Action, given.fill() if isinstance(given, Option) else given)
        restored = mask.restore(action, decision)
        persona = {"persona": restored.persona or decision.action.persona}
        # To name the very action that was shown is to approve it.
        if not restored.model_copy(update=persona).same_as(decision.action):
            return answers.modify(decision, person, at, action=action)
    return answers.approve(decision, person, at)


def _until(deadline: datetime, asking: Decision, call: Callable[[], object]) -> object:
    """The call's result, awaited if need be, or its exception, or Timeout at the deadline."""
    results: SimpleQueue[object] = SimpleQueue()
    over, context = threading.Event(), contextvars.copy_context()
    context.run(ASKING.set, with_inner_lookups(asking))
    context.run(OVER.set, over)
    context.run(WATCHERS.set, ())  # What a channel has decided for itself is no part of this.

    def run() -> None:
        try:
            results.put(call())
        except BaseException as error:
            results.put(error)

    def left() -> float:
        return max(0, (deadline - now()).total_seconds())

    in_background(partial(context.copy().run, run))
    try:
        try:
            result = results.get(timeout=left())
        except Empty:  # Caught here alone, since a channel that raises it has not timed out.
            return Timeout()
        result = context.run(awaited, result, left())
        return result() if isinstance(result, type) else result  # Approved for Approved()
    except Overdue:
        return Timeout()
    except (Exception, SystemExit) as error:
        return error
    finally:
        over.set()
