"""Claude, through the Anthropic SDK."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, get_args

import anthropic
import httpx2

from signoff.errors import ConfigError, LlmError
from signoff.llm.failures import quoted, refusal, request_id
from signoff.llm.providers import Sdk, advice, connect
from signoff.schemas.decision import Usage
from signoff.schemas.llm import (
    CALL_SECONDS,
    DEFAULT_MODEL,
    FLAWS,
    CacheUse,
    Effort,
    Message,
    Prompt,
    Provider,
    Reply,
)
from signoff.schemas.values import encode
from signoff.settings import Settings, reveal

_CEILINGS = (64_000, 128_000)  # The most tokens that older models write, and newer ones.


class AnthropicClient:
    """An `LlmClient` for Claude.

    The key and the address default to the `provider`'s variables, such as ANTHROPIC_API_KEY and
    ANTHROPIC_BASE_URL. In place of all three, `sdk` takes a client of the SDK that you have made.
    `timeout` is in seconds for each call, and `max_tokens` includes the model's thinking. A
    policy's own `max_tokens` and `effort` come before these.
    """

    def __init__(
        self,
        api_key: str | None = None,
        *,
        base_url: str | None = None,
        timeout: float = CALL_SECONDS,
        max_tokens: int = 8192,
        effort: Effort | None = None,
        provider: Provider = "anthropic",
        sdk: Sdk | None = None,
    ) -> None:
        if effort is not None and effort not in get_args(Effort):
            raise ConfigError(f"effort must be one of {', '.join(get_args(Effort))}")
        if sdk is not None and not isinstance(sdk, Sdk):
            raise ConfigError("sdk must be a synchronous client, such as AnthropicBedrock()")
        if sdk and (api_key or base_url or provider != "anthropic"):
            raise ConfigError("sdk has its own key, address and provider; leave those out")
        # The SDK's own retries would sleep through any retry-after while holding a worker.
        self._sdk = sdk.with_options(max_retries=0) if sdk else connect(provider, api_key, base_url)
        self._direct = not sdk and provider == "anthropic"
        self._url = f"{self._sdk.base_url}".rstrip("/") + "/v1/messages"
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
        try:
            response = self._send(self._body(prompt))
        except anthropic.APIStatusError as error:
            fix = advice(self._sdk, error.status_code)
            raise refusal(error, fix, with_schema=bool(prompt.schema)) from None
        except anthropic.APITimeoutError:
            raise LlmError("the call to Claude timed out", retryable=True) from None
        except anthropic.APIConnectionError:
            raise LlmError("Claude's API cannot be reached", retryable=True) from None
        except Exception as error:  # Each cloud's library has its own kinds for failing to sign in.
            why = f"cannot call Claude: {type(error).__name__}: {error}"
            raise LlmError(why, retryable=getattr(error, "retryable", False)) from None
        try:
            return _read(response)
        except (ValueError, LookupError, AttributeError, TypeError):
            # A proxy's error page with status 200.
            raise LlmError("Claude's API sent something unreadable", retryable=True) from None

    def _body(self, prompt: Prompt) -> dict[str, Any]:
        turns = [dict(vars(m)) for m in prompt.messages if m.role != "system"]
        body: dict[str, Any] = {
            "model": prompt.model,
            "max_tokens": _budget(prompt.max_tokens or self._max_tokens, prompt.cut_offs),
            "messages": turns,
        }
        if system := "\n\n".join(m.content for m in prompt.messages if m.role == "system"):
            body["system"] = [_cached(system)] if prompt.stable else system
        if cut := prompt.stable:
            text = turns[0]["content"]
            turns[0]["content"] = [_cached(text[:cut]), {"type": "text", "text": text[cut:]}]
        if prompt.schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": prompt.schema}}
        if effort := prompt.effort or self._effort:
            body.setdefault("output_config", {})["effort"] = effort
        return body

    def _send(self, body: dict[str, Any]) -> httpx2.Response:
        if self._direct:  # `create` walks the whole body in Python, which only a cloud needs.
            return self._sdk.post(
                self._url,
                cast_to=httpx2.Response,
                content=encode(body),
                options={"timeout": self._timeout},
            )
        answer = self._sdk.messages.with_raw_response.create(**body, timeout=self._timeout)
        return answer.http_response

    def _lifecycle(self, model: str) -> str:
        """Whether the model is active, or else "answering" where only a short call can tell."""
        self._require_key()
        if models := getattr(self._sdk, "models", None):  # The clouds have no list of models.
            # A gateway without one may answer anything, a 404 as for an unknown model included.
            with suppress(anthropic.APIError, ValueError, AttributeError):
                if lifecycle := models.retrieve(model, timeout=10).lifecycle:
                    return str(lifecycle)
        self._reply(Prompt([Message("user", "Say OK.")], model, max_tokens=16))
        return "answering"

    def _require_key(self) -> None:
        sdk = self._sdk
        if type(sdk) is not anthropic.Anthropic:
            return
        if not (sdk.api_key or sdk.auth_token or sdk.credentials):
            raise LlmError("there is no key for Claude; set ANTHROPIC_API_KEY")
        key = sdk.api_key or ""
        if not (key.isascii() and key.isprintable()):  # Sending it would look like an outage.
            raise LlmError("ANTHROPIC_API_KEY holds a character that no key has; paste it again")


def claude_for(settings: Settings, timeout: float | None = None) -> AnthropicClient:
    """The client that the environment asks for. Anthropic's key never goes to a cloud."""
    provider = settings.model_provider
    keys = {"anthropic": settings.anthropic_api_key, "vertex": settings.vertex_token}
    return AnthropicClient(
        reveal(keys.get(provider)),
        base_url=settings.anthropic_base_url if provider == "anthropic" else None,
        timeout=timeout or settings.model_timeout.total_seconds(),
        provider=provider,
    )


def _cached(text: str) -> dict[str, Any]:
    """A block that ends a prefix worth keeping."""
    return {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}


def _read(response: httpx2.Response) -> Reply:
    message = response.json()
    used = message["usage"]
    cache = CacheUse(
        read=int(used.get("cache_read_input_tokens") or 0),
        written=int(used.get("cache_creation_input_tokens") or 0),
    )
    usage = Usage(
        calls=1, input_tokens=used["input_tokens"] + sum(cache), output_tokens=used["output_tokens"]
    )
    text = "".join(block["text"] for block in message["content"] if block["type"] == "text")
    stop, details = str(message.get("stop_reason")), message.get("stop_details") or {}
    if stop == "end_turn" or stop in FLAWS:
        return Reply(text, usage, flaw=stop if stop in FLAWS else None, cache=cache)
    why = f"Claude stopped early: {stop}"
    if stop == "refusal":
        why = f"Claude refused (refusal: {details.get('category') or 'other'})"
        if details.get("explanation"):
            why += f": {quoted(str(details['explanation']), response)}"
    return Reply(usage=usage, error=LlmError(why + request_id(response)), cache=cache)


def _budget(first: int, cut_offs: int) -> int:
    """Twice as much after each reply that was cut off, as far as models go."""
    ceiling = next((most for most in _CEILINGS if most > first), first)
    return min(first << cut_offs, ceiling)
