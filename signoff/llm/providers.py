"""The SDK's class for each place where Claude is served."""

from importlib import import_module
from typing import Any

import anthropic

from signoff.errors import ConfigError
from signoff.llm.connections import Connections
from signoff.schemas.llm import Provider

Sdk = (
    anthropic.Anthropic
    | anthropic.AnthropicBedrock
    | anthropic.AnthropicBedrockMantle
    | anthropic.AnthropicVertex
)

_CLASSES: dict[Provider, type[Sdk]] = {
    "anthropic": anthropic.Anthropic,
    "bedrock": anthropic.AnthropicBedrock,
    "bedrock-mantle": anthropic.AnthropicBedrockMantle,
    "vertex": anthropic.AnthropicVertex,
    "foundry": anthropic.AnthropicFoundry,
}


def connect(provider: Provider, key: str | None, base_url: str | None) -> Sdk:
    """What is not given, the SDK reads from that provider's own variables. Nothing is sent yet."""
    if provider not in _CLASSES:
        raise ConfigError(f"provider must be one of {', '.join(_CLASSES)}")
    given: dict[str, Any] = {"access_token" if provider == "vertex" else "api_key": key}
    try:
        # The SDK's own spans can hold the prompt, and so an agent's facts.
        sdk = _CLASSES[provider](
            **given,
            base_url=base_url,
            max_retries=0,
            http_client=Connections(),
            open_telemetry=False,
        )
    except Exception as error:  # Each cloud's library has its own kinds.
        raise ConfigError(f"cannot use {provider}: {error}") from None
    # The SDK would find these out only at the first call.
    if isinstance(sdk, anthropic.AnthropicVertex):
        if not sdk.project_id:
            raise ConfigError("cannot use vertex: set ANTHROPIC_VERTEX_PROJECT_ID")
        if not sdk.access_token:
            _require("google.auth.transport.requests", extra="vertex")
    elif not isinstance(sdk, anthropic.Anthropic) and not sdk.api_key:
        _require("boto3", extra="bedrock")
    return sdk


def _require(module: str, extra: str) -> None:
    try:
        import_module(module)
    except ImportError:
        raise ConfigError(f"signing in to {extra} needs the extra signoff[{extra}]") from None


def advice(sdk: Sdk, status: int) -> str:
    """What to check after an answer that no wait will mend."""
    if status == 404:
        return " (check SIGNOFF_MODEL and the policy)"
    if type(sdk) is anthropic.Anthropic:
        return " (check ANTHROPIC_API_KEY)" if status == 401 else ""
    if status in (401, 403):
        return " (check the cloud's credentials, and that they may use this model)"
    return " (check that SIGNOFF_MODEL is this cloud's name for it)" if status == 400 else ""
