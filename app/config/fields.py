"""What the settings of every command have in common."""

import os
import re
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from .urls import clean_base_url, clean_root_url

HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
KEY_HASH_LENGTH = 12  # hex digits of a key's SHA-256
LONG_ID = re.compile("[0-9a-f]{64}")  # the id that LiteLLM makes up for a deployment
SHORT_ID_LENGTH = 12  # a long id is printed with this many digits, and works so too


def shorten_deployment(deployment: str) -> str:
    """Return the first digits of a long id. An id that somebody chose stays whole."""
    return deployment[:SHORT_ID_LENGTH] if LONG_ID.fullmatch(deployment) else deployment


def _wrap_in_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


BaseUrl = Annotated[str, AfterValidator(clean_base_url)]
RootUrl = Annotated[str, AfterValidator(clean_root_url)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
# The flag can be repeated. Its variable holds one file, since a file's name may have any separator in it.
UserPaths = Annotated[list[UserPath], NoDecode, BeforeValidator(_wrap_in_list)]


def hash_key(key: bytes) -> str:
    """Return the short hash by which the ledger knows an API key."""
    return sha256(key).hexdigest()[:KEY_HASH_LENGTH]


def split_list(value: str | list[str]) -> list[str]:
    """Split a variable's value, or a repeated flag's values, at commas and white space."""
    text = value if isinstance(value, str) else ",".join(value)
    return re.findall(r"[^,\s]+", text)


def is_header_value(value: str) -> bool:
    """Return whether the text can be sent as a header's value: printable ASCII only."""
    return value.isascii() and value.isprintable()


def strip_quotes(text: str) -> str:
    """Remove a pair of quotes around the text. Docker's --env-file leaves them in."""
    return text[1:-1] if len(text) > 2 and text[0] == text[-1] and text[0] in "'\"" else text


def read_secret(variable: str) -> SecretStr | None:
    """Return a variable's value without white space or quotes around it, or None if it is empty."""
    key = strip_quotes(os.environ.get(variable, "").strip())
    return SecretStr(key) if key else None


class EnvironmentSettings(BaseSettings):
    """The base of every command's settings. Each field is a flag, and a variable with the prefix UGW_."""

    model_config = SettingsConfigDict(env_prefix="UGW_", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _trim(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Strip white space from each value, and drop empty ones. Compose files and Secrets leave both."""
        trimmed = values | {name: value.strip() for name, value in values.items() if isinstance(value, str)}
        return {name: value for name, value in trimmed.items() if value != ""}


class BudgetSettings(EnvironmentSettings):
    """The two limits on what probes may cost."""

    measure_dollars: Annotated[float, BeforeValidator(lambda text: str(text).strip("$ "))] = Field(
        5,
        ge=0,
        le=10**6,
        title="DOLLARS",
        description="the most that probes (paid test requests) may cost in any 24 hours, on one ledger",
    )
    measure_budget: int = Field(
        2_000_000,
        ge=0,
        le=10**12,
        title="TOKENS",
        description="the most input tokens that probes may use in 24 hours",
    )
