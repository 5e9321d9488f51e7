"""One call to a model, and the answer in what it replies."""

import json
import re
from contextlib import suppress
from typing import Any

from signoff.awaiting import Overdue, awaited
from signoff.errors import InvalidRequest, LlmError
from signoff.schemas.decision import Usage
from signoff.schemas.llm import CALL_SECONDS, LlmClient, Prompt, Reply
from signoff.schemas.request import Rationale, Risk, read
from signoff.schemas.values import STRICT, plain, same

_GOES_ON = re.compile(r"\s*[,\]}]")


def ask(client: LlmClient, prompt: Prompt, timeout: float = CALL_SECONDS) -> Reply:
    """Make one call. It never raises: a failure is part of the reply.

    An async client is cancelled after `timeout` seconds. Any other must limit itself.
    """
    try:
        if hasattr(type(client), "_reply"):
            return client._reply(prompt)  # type: ignore[attr-defined, no-any-return]
        text = awaited(client.complete(prompt.messages, prompt.model), timeout)
        if not isinstance(text, str):
            raise LlmError(f"complete() must return text, not {type(text).__name__}")
        return Reply(text)
    except Overdue:
        failure = LlmError("the call to the model timed out", retryable=True)
    except LlmError as error:
        failure = error
    except Exception as error:
        failure = LlmError(f"the model's client raised {type(error).__name__}: {error}")
    return Reply(usage=Usage(), error=failure)


def find_answer(text: str) -> dict[str, Any]:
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


def salvage(given: object) -> Rationale | None:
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
