"""Token counts, which every provider names and adds up in its own way."""

from collections.abc import Mapping
from typing import Any

from snapshotstore.providers.chunks import assembled
from snapshotstore.providers.shapes import first, string, tolerant, view
from snapshotstore.records.steps import Tokens

_USAGE_KEYS = frozenset(("usage", "usageMetadata", "usage_metadata", "response_metadata", "extra"))


def read_usage(usage: Any) -> Tokens | None:
    """The counts in one shape, or None if there are none."""
    if type(usage) is dict and len(usage) == 2:
        given, made = usage.get("input_tokens"), usage.get("output_tokens")
        if type(given) is int and type(made) is int and given >= 0 and made >= 0:
            return Tokens(given, made)
    return usage if usage is None or type(usage) is Tokens else _read(usage)


@tolerant(lambda: None)
def _read(usage: Any) -> Tokens | None:
    fields = view(usage)
    given = _count(fields, "prompt_tokens", "input_tokens", "inputTokens", "input")
    made = _count(fields, "completion_tokens", "output_tokens", "outputTokens", "output")
    if given is None and made is None:
        return _gemini(fields)
    given, made = given or 0, made or 0
    inputs = view(first(fields, "prompt_tokens_details", "input_tokens_details", "input_token_details"))
    outputs = view(first(fields, "completion_tokens_details", "output_tokens_details", "output_token_details"))
    cached = _count(fields, "cache_read_input_tokens", "cacheReadInputTokens") or 0
    written = _count(fields, "cache_creation_input_tokens", "cacheWriteInputTokens") or 0
    if fields.get("prompt_tokens") is None:  # Anthropic and Bedrock leave the cache out. Gateways put it back in.
        given += cached + written
    cached = (
        cached
        or _count(inputs, "cached_tokens", "cache_read")
        or _count(
            fields, "cached_tokens", "cached_input_tokens", "cache_read_tokens", "prompt_cache_hit_tokens", "cached"
        )
    ) or 0
    written = (
        written
        or _count(inputs, "cache_write_tokens", "cache_creation_tokens", "cache_creation")
        or _count(fields, "cache_write_tokens", "cache_write")
    ) or 0
    reasoning = (
        _count(outputs, "reasoning_tokens", "thinking_tokens", "reasoning")
        or _count(fields, "reasoning_tokens", "reasoning_output_tokens", "reasoning")
    ) or 0
    if reasoning and fields.get("total_tokens") == given + made + reasoning:  # This endpoint counts reasoning apart.
        made += reasoning
    return Tokens(given, made, cached, written, reasoning)


def _gemini(fields: Mapping[str, Any]) -> Tokens | None:
    given = _count(fields, "promptTokenCount", "prompt_token_count")
    made = _count(fields, "candidatesTokenCount", "candidates_token_count")
    if given is None and made is None:
        return None
    from_tools = _count(fields, "toolUsePromptTokenCount", "tool_use_prompt_token_count") or 0
    cached = _count(fields, "cachedContentTokenCount", "cached_content_token_count") or 0
    thoughts = _count(fields, "thoughtsTokenCount", "thoughts_token_count") or 0
    return Tokens((given or 0) + from_tools, (made or 0) + thoughts, cached, 0, thoughts)


def _count(fields: Mapping[str, Any], *names: str) -> int | None:
    if fields.keys().isdisjoint(names):
        return None
    value = first(fields, *names)
    if type(value) is int:
        return value if 0 <= value < 2**63 else None
    if isinstance(value, str) and value.isdecimal():  # Protobuf's JSON writes 64-bit integers as strings.
        value = int(value)
    return int(value) if type(value) in (int, float) and 0 <= value < 2**63 else None


def usage_of(response: Any) -> Any:
    """The usage inside a whole response, as the provider gave it, or None."""
    if type(response) is str or (type(response) is dict and _USAGE_KEYS.isdisjoint(response)):
        return None
    return _find(response, "usage", "usageMetadata", "usage_metadata", "token_usage")


def model_of(response: Any) -> str | None:
    """The model that a whole response names, or None."""
    return string(_find(response, "model", "modelVersion", "model_version", "model_name")) or None


@tolerant(lambda: None)
def _find(response: Any, *names: str) -> Any:
    fields = view(assembled(response))
    found = first(fields, *names)
    if found is None:  # Where LangChain and mini-swe-agent keep the provider's reply.
        found = first(view(fields.get("response_metadata") or view(fields.get("extra")).get("response")), *names)
    return found
