"""The select step: one model call, and what its outcome means for the decision."""

import json
import random
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from signoff.awaiting import Overdue, awaited
from signoff.errors import InvalidRequest, LlmError
from signoff.machine.transitions import Transition, change, end
from signoff.policies.masking import Mask
from signoff.policies.policy import Policy
from signoff.schemas.actions import Action
from signoff.schemas.base import format_duration
from signoff.schemas.decision import Decision, Repair, Selection, Status, Usage
from signoff.schemas.llm import CALL_SECONDS, LlmClient, Prompt, Reply, SchemaRejected
from signoff.schemas.request import Rationale, Risk, read
from signoff.schemas.values import STRICT, plain, same

_MAX_BACKOFF = 30.0
_GOES_ON = re.compile(r"\s*[,\]}]")


def ask(client: LlmClient, prompt: Prompt, timeout: float = CALL_SECONDS) -> Reply:
    """Make one call. It never raises: a failure is part of the reply.

    An async client is cancelled after `timeout` seconds. Any other must limit itself.
    """
    try:
        richer: Callable[[Prompt], Reply] | None = getattr(type(client), "_reply", None)
        if richer:
            return client._reply(prompt)  # type: ignore[attr-defined, no-any-return]
        text = awaited(client.complete(prompt.messages, prompt.model), timeout)
        if not isinstance(text, str):
            raise LlmError(f"complete() must return text, not {type(text).__name__}")
        return Reply(text)
    except Overdue:
        late = LlmError("the call to the model timed out", retryable=True)
        return Reply(usage=Usage(), error=late)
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
            return fail(f"the model cannot answer within {limit} (retry_for): {reply.error}")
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
        # A flaw is in our own words, and must stay as it is to be recognised.
        problem = reply.flaw or mask.text(str(error))
        repairs = (*notes.repairs, Repair(reply=mask.text(text), error=problem))
        # The model did answer, so any outage is over and the next one starts its own clock.
        notes = Selection(repairs=repairs, unstructured=notes.unstructured)
        return again("repairing", f"the model's reply was invalid: {error}", selection=notes)

    said = (answer.get("explanation"), answer.get("reasoning"))
    case = {
        "action": action,
        "reasoning": next((text for text in said if text and isinstance(text, str)), ""),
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
    answers: list[dict[str, Any]] = []
    start, after_broken = text.find("{"), False
    for _ in range(1000):
        if start < 0:
            break
        try:
            found, stop = STRICT.raw_decode(text, start)
            # An object inside a broken one, such as a rejected alternative, is not the answer.
            if "action" in found and not (after_broken and _GOES_ON.match(text, stop)):
                answers.append(plain(found))
        except json.JSONDecodeError as error:
            if '"action"' in text[start : error.pos]:
                place = f"line {error.lineno}, column {error.colno}"
                raise InvalidRequest(f"its JSON is malformed at {place}: {error.msg}") from None
            stop, after_broken = max(error.pos, start + 1), True
        except (ValueError, RecursionError) as error:
            raise InvalidRequest(f"its JSON is invalid: {error}") from None
        start = text.find("{", stop)
    if not answers:
        raise InvalidRequest('it holds no valid JSON object with an "action" key')
    if not all(same(answer["action"], answers[0]["action"]) for answer in answers):
        raise InvalidRequest("it holds several different answers")
    return answers[-1]


def _salvage(given: object) -> Rationale | None:
    """The rationale is optional, so a malformed part of it is dropped, not sent back."""
    if isinstance(given, dict) and "risk" in given:  # What is left of it can still raise the tier.
        given = {**given, "risk": _usable(Risk, given["risk"]) or None}
    usable = _usable(Rationale, given)
    return read(Rationale, usable) if usable else None


def _usable(model: type[Rationale | Risk], given: object) -> dict[str, Any]:
    usable = {}
    for key, value in given.items() if isinstance(given, dict) else ():
        with suppress(InvalidRequest):
            read(model, {key: value})
            usable[key] = value
    return usable
