"""Which vendor's API a request belongs to."""

from collections.abc import Container
from enum import StrEnum

MESSAGES, CHAT, RESPONSES, OTHER = "/v1/messages", "/v1/chat/completions", "/v1/responses", "other"


class Api(StrEnum):
    ANTHROPIC = "anthropic"
    OPENAI = "openai"


def choose_api(path: str, header_names: Container[bytes]) -> Api:
    section = path.removeprefix("/v1/").partition("/")[0]
    if section == "messages":
        return Api.ANTHROPIC
    if section in ("chat", "responses"):
        return Api.OPENAI
    return (
        Api.ANTHROPIC if b"anthropic-version" in header_names or b"x-api-key" in header_names else Api.OPENAI
    )


def name_endpoint(method: str, path: str) -> str:
    """One of the three endpoints whose usage is read, or OTHER."""
    return path if method == "POST" and path in (MESSAGES, CHAT, RESPONSES) else OTHER
