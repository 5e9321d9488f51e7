"""Claude, through the Anthropic SDK."""

import math
from collections.abc import Sequence
from typing import Any, get_args

import anthropic

from signoff.errors import ConfigError, LlmError
from signoff.schemas.decision import Usage
from signoff.schemas.llm import (
    CALL_SECONDS,
    DEFAULT_MODEL,
    FLAWS,
    Effort,
    Message,
    Prompt,
    Reply,
    SchemaRejected,
)

_SPEND_CAPS = (anthropic.EnforcedSpendLimitReachedError, anthropic.ContractSpendLimitReachedError)
_CEILINGS = (64_000, 128_000)  # The most tokens that older models write, and newer ones.
_ABOUT_SCHEMA = ("schema", "grammar", "regex", "pattern", "output_config.format")


class AnthropicClient:
    """An `LlmClient` for Claude.

    The key and the address default to ANTHROPIC_API_KEY and ANTHROPIC_BASE_URL. `timeout` is in
    seconds for each call, and `max_tokens` includes the model's thinking. A policy's own
    `max_tokens` and `effort` come before these.
    """

    def __init__(
        self,
        api_key: str | None = None,
        *,
        base_url: str | None = None,
        timeout: float = CALL_SECONDS,
        max_tokens: int = 8192,
        effort: Effort | None = None,
    ) -> None:
        if effort is not None and effort not in get_args(Effort):
            raise ConfigError(f"effort must be one of {', '.join(get_args(Effort))}")
        # The SDK's own retries would sleep through any retry-after while holding a worker.
        self._sdk = anthropic.Anthropic(api_key=api_key, base_url=base_url, max_retries=0)
        # Given with each call, or the SDK takes 600 s for its default and refuses large budgets.
        self._timeout = anthropic.Timeout(timeout, connect=5)
        self._max_tokens = max_tokens
        self._effort = effort

    def complete(self, messages: Sequence[Message], model: str = DEFAULT_MODEL) -> str:
        """Make one call and return its text, or raise LlmError."""
        reply = self._reply(Prompt(list(messages), model))
        if reply.error or reply.flaw:
            raise reply.error or LlmError(FLAWS[str(reply.flaw)])
        return reply.text

    def close(self) -> None:
        self._sdk.close()

    def _reply(self, prompt: Prompt) -> Reply:
        """The select step's way in: it also takes a schema, and reports the tokens used."""
        self._require_key()
        extras: dict[str, Any] = {}
        if system := "\n\n".join(m.content for m in prompt.messages if m.role == "system"):
            extras["system"] = system
        if prompt.schema:
            extras["output_config"] = {"format": {"type": "json_schema", "schema": prompt.schema}}
        if effort := prompt.effort or self._effort:
            extras.setdefault("output_config", {})["effort"] = effort
        extras["max_tokens"] = _budget(prompt.max_tokens or self._max_tokens, prompt.cut_offs)
        turns: list[Any] = [vars(m) for m in prompt.messages if m.role != "system"]
        try:
            message = self._sdk.messages.create(
                model=prompt.model, messages=turns, timeout=self._timeout, **extras
            )
            return self._read(message)
        except anthropic.APIStatusError as error:
            raise _explain(error, self._said(error), prompt) from None
        except anthropic.APITimeoutError:
            raise LlmError("the call to Claude timed out", retryable=True) from None
        except anthropic.APIConnectionError:
            raise LlmError("Claude's API cannot be reached", retryable=True) from None
        except (anthropic.APIResponseValidationError, ValueError, AttributeError, TypeError):
            # A proxy's error page with status 200, which the SDK passes on unchecked.
            raise LlmError("Claude's API sent something unreadable", retryable=True) from None

    def _lifecycle(self, model: str) -> str:
        """Whether the model is active, asked without spending a token."""
        self._require_key()
        try:
            return str(self._sdk.models.retrieve(model, timeout=10).lifecycle)
        except anthropic.APIStatusError as error:
            raise LlmError(self._said(error)) from None
        except anthropic.APIError:
            raise LlmError("Claude's API cannot be reached") from None

    def _said(self, error: anthropic.APIStatusError) -> str:
        detail = error.body.get("error") if isinstance(error.body, dict) else None
        said = str(detail.get("message", "")) if isinstance(detail, dict) else error.message
        kind = f" ({error.type})" if error.type else ""
        answered = f"Claude's API answered {error.status_code}{kind}"
        return f"{answered}: {self._quoted(said)}{self._traced(error.request_id)}"

    def _read(self, message: anthropic.types.Message) -> Reply:
        used = message.usage
        cached = (used.cache_creation_input_tokens or 0) + (used.cache_read_input_tokens or 0)
        usage = Usage(
            calls=1, input_tokens=used.input_tokens + cached, output_tokens=used.output_tokens
        )
        text = "".join(block.text for block in message.content if block.type == "text")
        stop, details = str(message.stop_reason), message.stop_details
        if stop == "end_turn" or stop in FLAWS:
            return Reply(text, usage, flaw=stop if stop in FLAWS else None)
        why = f"Claude stopped early: {stop}"
        if stop == "refusal":
            why = f"Claude refused (refusal: {(details and details.category) or 'other'})"
            if details and details.explanation:
                why += f": {self._quoted(str(details.explanation))}"
        return Reply(usage=usage, error=LlmError(why + self._traced(message._request_id)))

    def _traced(self, request_id: str | None) -> str:
        """What Anthropic's support asks for."""
        return f" (request-id {self._quoted(request_id)})" if request_id else ""

    def _quoted(self, said: str) -> str:
        for key in filter(None, (self._sdk.api_key, self._sdk.auth_token)):
            said = said.replace(key, "[masked]")  # A gateway may quote the key that it refuses.
        return said[:1000].encode(errors="replace").decode()

    def _require_key(self) -> None:
        if not (self._sdk.api_key or self._sdk.auth_token or self._sdk.credentials):
            raise LlmError("there is no key for Claude; set ANTHROPIC_API_KEY")
        key = self._sdk.api_key or ""
        if not (key.isascii() and key.isprintable()):  # Sending it would look like an outage.
            raise LlmError("ANTHROPIC_API_KEY holds a character that no key has; paste it again")


def _budget(first: int, cut_offs: int) -> int:
    """Twice as much after each reply that was cut off, as far as models go."""
    ceiling = next((most for most in _CEILINGS if most > first), first)
    return min(first << cut_offs, ceiling)


def _explain(error: anthropic.APIStatusError, said: str, prompt: Prompt) -> LlmError:
    if isinstance(error, _SPEND_CAPS):  # They come as 429s, but no wait will lift them.
        return LlmError(f"the spend limit is reached: {said}")
    about_schema = any(word in error.message.lower() for word in _ABOUT_SCHEMA)
    if error.status_code == 400 and prompt.schema and about_schema:
        return SchemaRejected(said)
    if error.status_code not in (408, 409, 429) and error.status_code < 500:
        fixes = {401: " (check ANTHROPIC_API_KEY)", 404: " (check SIGNOFF_MODEL and the policy)"}
        return LlmError(said + fixes.get(error.status_code, ""))
    try:
        wait = float(error.response.headers.get("retry-after", ""))
    except ValueError:
        wait = math.nan
    return LlmError(
        said,
        retryable=True,
        retry_after=wait if math.isfinite(wait) else None,
        rate_limited=error.status_code == 429,
    )
