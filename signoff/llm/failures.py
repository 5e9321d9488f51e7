"""What a failed call to Claude means. Its type, status and headers decide, never its wording."""

import math
from contextlib import suppress

import anthropic
import httpx2

from signoff.errors import LlmError
from signoff.schemas.llm import SchemaRejected

_SPEND_CAPS = (anthropic.EnforcedSpendLimitReachedError, anthropic.ContractSpendLimitReachedError)
_CREDENTIALS = ("authorization", "x-api-key", "api-key", "x-amz-security-token")


def refusal(error: anthropic.APIStatusError, advice: str, *, with_schema: bool) -> LlmError:
    response, status = error.response, error.status_code
    kind = f" ({error.type})" if error.type else ""
    words = quoted(str(error.api_message or error.message), response)
    said = f"Claude's API answered {status}{kind}: {words}{request_id(response)}"
    capped = isinstance(error, _SPEND_CAPS)  # They come as 429s, but no wait will lift them.
    # This limit is on new schemas alone, so it need hold back no other call.
    if with_schema and error.error_code == "schema_compilation_rate_limit_exceeded":
        return SchemaRejected(said)
    passing = not capped and (status in (408, 409, 429) or status >= 500)
    if {"true": True, "false": False}.get(response.headers.get("x-should-retry", ""), passing):
        wait = _wait(response.headers)
        return LlmError(said, retryable=True, retry_after=wait, rate_limited=status == 429)
    # No code marks a schema that the API cannot compile, or a cloud that takes none. If the cause
    # is another, the call without a schema fails too, and says so.
    if with_schema and status in (400, 422) and not error.error_code:
        return SchemaRejected(said)
    return LlmError(f"the spend limit is reached: {said}" if capped else said + advice)


def _wait(headers: httpx2.Headers) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) / per_second):
                return seconds
    return None


def request_id(response: httpx2.Response) -> str:
    """What the provider's support asks for."""
    found = response.headers.get("request-id") or response.headers.get("x-amzn-requestid")
    return f" (request-id {quoted(found, response)})" if found else ""


def quoted(said: str, response: httpx2.Response) -> str:
    """The other side's words, which may repeat the key that it refuses."""
    for name in _CREDENTIALS:
        if secret := response.request.headers.get(name, "").removeprefix("Bearer "):
            said = said.replace(secret, "[masked]")
    return said[:1000].encode(errors="replace").decode()
