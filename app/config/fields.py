"""What the settings of every command have in common."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from .urls import clean_base_url, clean_root_url

HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
KEY_HASH_LENGTH = 12  # hex digits of a key's SHA-256
SHORT_ID_LENGTH = 12  # a deployment's id is printed with this many of its 64 hex digits, and works so too

BaseUrl = Annotated[str, AfterValidator(clean_base_url)]
RootUrl = Annotated[str, AfterValidator(clean_root_url)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
# The flag can be repeated. Its variable holds one file, since a file's name may have any separator in it.
UserPaths = Annotated[
    list[UserPath], NoDecode, BeforeValidator(lambda value: value if isinstance(value, list) else [value])
]


def split_list(value: str | list[str]) -> list[str]:
    """A flag can be repeated, and a variable can't, so both take commas and spaces."""
    return re.findall(r"[^,\s]+", value if isinstance(value, str) else ",".join(value))


def is_header_value(value: str) -> bool:
    return value.isascii() and value.isprintable()


def strip_quotes(text: str) -> str:
    """Docker's --env-file keeps them."""
    return text[1:-1] if len(text) > 2 and text[0] == text[-1] and text[0] in "'\"" else text


def read_secret(variable: str) -> SecretStr | None:
    key = strip_quotes(os.environ.get(variable, "").strip())
    return SecretStr(key) if key else None


class EnvironmentSettings(BaseSettings):
    """Each field is a flag, and a variable with the prefix UGW_."""

    model_config = SettingsConfigDict(env_prefix="UGW_", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _trim(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Compose files and Secrets leave stray white space, and empty values for what is unset."""
        trimmed = {name: value.strip() if isinstance(value, str) else value for name, value in values.items()}
        return {name: value for name, value in trimmed.items() if value != ""}


class BudgetSettings(EnvironmentSettings):
    measure_dollars: Annotated[float, BeforeValidator(lambda text: str(text).strip("$ "))] = Field(
        5,
        ge=0,
        le=10**6,
        title="DOLLARS",
        description="the most that probes may cost in any 24 hours, on one ledger",
    )
    measure_budget: int = Field(
        2_000_000,
        ge=0,
        le=10**12,
        title="TOKENS",
        description="the most input tokens that they may use in that time",
    )
