"""The select step: what the outcome of one model call means for the decision."""

import random
from datetime import datetime, timedelta
from functools import partial

from signoff.errors import InvalidRequest
from signoff.llm.replies import find_answer, salvage
from signoff.machine.edges import Edge, Transition, move
from signoff.machine.events import Reason
from signoff.policies.masking import Mask
from signoff.policies.policy import Policy
from signoff.schemas.actions import Action
from signoff.schemas.base import format_duration
from signoff.schemas.decision import Decision, Repair, Selection
from signoff.schemas.llm import FLAWS, Reply, SchemaRejected
from signoff.schemas.request import read

_MAX_BACKOFF = 30.0


def select(
    decision: Decision, policy: Policy, now: datetime, *, model: str, reply: Reply
) -> Transition:
    notes = decision.selection or Selection()
    decision = decision.model_copy(update={"model": model, "usage": decision.usage + reply.usage})
    call = {"model": model, "usage": reply.usage, "details": reply.cache.details}
    take = partial(move, decision, now, event=call)
    fail = partial(take, Edge.FAIL)

    if isinstance(reply.error, SchemaRejected) and not notes.unstructured:
        why = Reason("asking again without a schema", reply.error)
        return take(Edge.RETRY, why, selection=notes.model_copy(update={"unstructured": True}))
    if reply.error and not reply.error.retryable:
        return fail(str(reply.error))
    if reply.error:
        since = notes.failing_since or now
        backoff = min(_MAX_BACKOFF, 2.0 ** min(notes.failures, 10)) * random.uniform(0.5, 1)
        wait = backoff if reply.error.retry_after is None else max(0.25, reply.error.retry_after)
        if wait > (since + policy.retry_for - now).total_seconds():
            limit = format_duration(policy.retry_for)
            return fail(Reason(f"the model cannot answer within {limit} (retry_for)", reply.error))
        later = {"failures": notes.failures + 1, "failing_since": since}
        later["retry_at"] = now + timedelta(seconds=wait)
        why = Reason(f"trying again in {wait:.1f}s", reply.error)
        return take(Edge.RETRY, why, selection=notes.model_copy(update=later))

    mask = Mask.of(decision)
    try:
        if reply.flaw:
            raise InvalidRequest(FLAWS.get(reply.flaw, reply.flaw))
        answer = find_answer(reply.text)
        action = None
        if answer["action"] is not None:
            action = decision.space.check(mask.restore(read(Action, answer["action"]), decision))
    except InvalidRequest as error:
        if len(notes.repairs) >= policy.max_retries:
            tries = len(notes.repairs) + 1
            return fail(Reason(f"the model gave no valid reply in {tries} tries", error))
        text = reply.text[:8000].encode(errors="replace").decode()
        problem = reply.flaw or mask.text(str(error))
        repairs = (*notes.repairs, Repair(reply=mask.text(text), error=problem))
        # The model did answer, so any outage is over and the next one starts its own clock.
        notes = Selection(repairs=repairs, unstructured=notes.unstructured)
        return take(Edge.REPAIR, Reason("the model's reply was invalid", error), selection=notes)

    said = (answer.get("explanation"), answer.get("reasoning"))
    reasoning = next((text for text in said if text and isinstance(text, str)), "")
    case = {"action": action, "reasoning": reasoning, "rationale": salvage(answer.get("rationale"))}
    if action is None:
        why = Reason("the model chose no action.", reasoning.rstrip(), joint=" ")
        return take(Edge.ABSTAIN, why, **case)
    return take(Edge.SELECT, Reason(f"the model picked {action.name!r}"), selection=None, **case)
