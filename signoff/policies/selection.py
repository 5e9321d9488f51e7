"""The select step: one model call, and what its outcome means for the decision."""

import json
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Protocol, runtime_checkable

from signoff.errors import InvalidRequest, LlmError
from signoff.policies.masking import Mask
from signoff.policies.policy import Policy
from signoff.policies.transitions import Transition, change, end
from signoff.schemas.actions import Action
from signoff.schemas.base import format_duration
from signoff.schemas.decision import Decision, Repair, Selection, Status, Usage
from signoff.schemas.llm import Message, Prompt, Reply, SchemaRejected
from signoff.schemas.request import Rationale, read
from signoff.schemas.values import STRICT, plain

_MAX_BACKOFF = 30.0


@runtime_checkable
class LlmClient(Protocol):
    def complete(self, messages: Sequence[Message], model: str) -> str:
        """Return the model's text, or raise LlmError."""


def ask(client: LlmClient, prompt: Prompt) -> Reply:
    """Make one call. It never raises: a failure is part of the reply."""
    try:
        richer: Callable[[Prompt], Reply] | None = getattr(type(client), "_reply", None)
        if richer:
            return client._reply(prompt)  # type: ignore[attr-defined, no-any-return]
        text = client.complete(prompt.messages, prompt.model)
        if not isinstance(text, str):
            raise LlmError(f"complete() must return text, not {type(text).__name__}")
        return Reply(text)
    except LlmError as error:
        return Reply(usage=Usage(), error=error)
    except Exception as error:
        failure = LlmError(f"the model's client raised {type(error).__name__}: {error}")
        return Reply(usage=Usage(), error=failure)


def select(
    decision: Decision, policy: Policy, now: datetime, *, model: str, reply: Reply
) -> Transition:
    notes = decision.selection or Selection()
    decision = decision.model_copy(update={"model": model, "usage": decision.usage + reply.usage})
    call = {"model": model, "usage": reply.usage}
    again = partial(change, decision, now, event=call, status=Status.SELECTING)
    fail = partial(end, decision, now, Status.FAILED, event=call)

    if isinstance(reply.error, SchemaRejected) and not notes.unstructured:
        why = f"asking again without a schema: {reply.error}"
        return again("retrying", why, selection=notes.model_copy(update={"unstructured": True}))
    if reply.error and not reply.error.retryable:
        return fail(str(reply.error))
    if reply.error:
        since = notes.failing_since or now
        backoff = min(_MAX_BACKOFF, 2.0 ** min(notes.failures, 10)) * random.uniform(0.5, 1)
        wait = max(
            backoff if reply.error.retry_after is None else 0.25, reply.error.retry_after or 0
        )
        if wait > (since + policy.retry_for - now).total_seconds():
            limit = format_duration(policy.retry_for)
            return fail(f"the model gave no answer within {limit}: {reply.error}")
        later = {"failures": notes.failures + 1, "failing_since": since}
        later["retry_at"] = now + timedelta(seconds=wait)
        why = f"trying again in {wait:.1f}s: {reply.error}"
        return again("retrying", why, selection=notes.model_copy(update=later))

    mask = Mask.of(decision)
    try:
        if reply.flaw:
            raise InvalidRequest(reply.flaw)
        answer = _find_answer(reply.text)
        action = None
        if answer["action"] is not None:
            action = decision.space.check(mask.restore(read(Action, answer["action"]), decision))
    except InvalidRequest as error:
        if len(notes.repairs) >= policy.max_retries:
            return fail(f"the model gave no valid reply in {len(notes.repairs) + 1} tries: {error}")
        text = reply.text[:8000].encode(errors="replace").decode()
        repairs = (*notes.repairs, Repair(reply=mask.text(text), error=mask.text(str(error))))
        notes = notes.model_copy(update={"repairs": repairs, "retry_at": None})
        return again("repairing", f"the model's reply was invalid: {error}", selection=notes)

    reasoning = answer.get("reasoning")
    case = {
        "action": action,
        "reasoning": reasoning if isinstance(reasoning, str) else "",
        "rationale": _salvage(answer.get("rationale")),
    }
    if action is None:
        why = f"the model chose no action. {case['reasoning']}".strip()
        return end(decision, now, Status.ABSTAINED, why, event=call, **case)
    return change(
        decision.model_copy(update={**case, "selection": None}),
        now,
        "selected",
        f"the model picked {action.name!r}",
        event=call,
        status=Status.REVIEWING,
    )


def _find_answer(text: str) -> dict[str, Any]:
    """The JSON object with an `action`, whatever prose or code fence is around it."""
    answers, problem = [], 'it holds no JSON object with an "action" key'
    start = text.find("{")
    for _ in range(1000):
        if start < 0:
            break
        try:
            found, stop = STRICT.raw_decode(text, start)
            if "action" in found and plain(found) not in answers:
                answers.append(found)
        except json.JSONDecodeError as error:
            # Skip what was read: an object inside a broken one is not the answer.
            stop = max(error.pos, start + 1)
        except (ValueError, RecursionError) as error:
            raise InvalidRequest(f"its JSON is invalid: {error}") from None
        start = text.find("{", stop)
    if len(answers) > 1:
        problem = "it holds several different answers"
    if len(answers) != 1:
        raise InvalidRequest(problem)
    return dict(answers[0])


def _salvage(given: object) -> Rationale | None:
    """The rationale is optional, so a malformed part of it is dropped, not sent back."""
    usable = {}
    for key, value in given.items() if isinstance(given, dict) else ():
        with suppress(InvalidRequest):
            read(Rationale, {key: value})
            usable[key] = value
    return read(Rationale, usable) if usable else None
