"""The settings of `measure`."""

import os
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator
from pydantic_settings import NoDecode

from .errors import SetupError
from .fields import HEADER_NAME, BudgetSettings, RootUrl, UserPath, is_header_value, read_secret
from .ledger import LedgerSettings


def _split_variable(value: Any) -> Any:
    """Split a variable's text into one item for each line. A flag's list is returned as it is."""
    return [line for line in value.splitlines() if line.strip()] if isinstance(value, str) else value


def _check_header(header: str) -> str:
    """Return a --header unchanged. Raise ValueError unless it is `Name: value` in printable ASCII."""
    name, colon, value = header.partition(":")
    if not colon or not HEADER_NAME.fullmatch(name.strip()) or not is_header_value(value.strip()):
        raise ValueError("expected 'Name: value', in printable ASCII")
    return header


def _refuse_wildcard(model: str) -> str:
    if "*" in model:
        raise ValueError("a shape is for one exact name, so a wildcard would never match; name each model")
    return model


ModelName = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1), AfterValidator(_refuse_wildcard)
]
ModelNames = Annotated[list[ModelName], NoDecode, BeforeValidator(_split_variable)]
Header = Annotated[str, AfterValidator(_check_header)]


class MeasureSettings(BudgetSettings, LedgerSettings):
    """Send an upstream a few paid test requests (probes), to find out how it counts cached tokens.
    The result for one model is called a shape, and the gateway corrects that model's counts by it.
    The key comes from ANTHROPIC_API_KEY or ANTHROPIC_AUTH_TOKEN. Exit status: 0 if everything was measured,
    1 if something could not be (or --check found a difference),
    2 for a wrong flag, no connection or a refused key."""

    upstream: RootUrl = Field(
        title="URL", description="the upstream's base URL, spelt exactly as for `serve`"
    )
    model: ModelNames = Field([], title="NAME", description="a model as clients request it; repeat for more")
    shapes: UserPath | None = Field(
        None,
        title="FILE",
        description="the shapes file to write, or for --check to compare with (required without --missing)",
    )
    missing: bool = Field(
        False,
        description="measure the models in use that have no shape yet, and store their shapes in the ledger",
    )
    header: Annotated[list[Header], NoDecode, BeforeValidator(_split_variable)] = Field(
        [], title="'NAME: VALUE'", description="a header for every probe; repeat for more", repr=False
    )
    no_cache_writes: bool = Field(False, description="state that these models do not bill for cache writes")
    no_cache: bool = Field(False, description="state that these models have no prompt cache")
    prune: bool = Field(
        False, description="delete these models' shapes for deployments or LiteLLM releases that are gone"
    )
    parallel: int = Field(4, ge=1, le=64, title="N", description="how many models to measure at once")
    check: bool = Field(
        False, description="measure the file's models again and show what changed, without writing the file"
    )
    dry_run: bool = Field(False, description="show what measuring would cost, and send nothing")
    # BaseModel has a `json` of its own.
    as_json: bool = Field(False, alias="ugw_json", description="print the report as JSON")

    @model_validator(mode="before")
    @classmethod
    def _default_to_the_gateways_upstream(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Use UGW_ANTHROPIC_UPSTREAM if --upstream is not given. A gateway's container may have only that."""
        url = os.environ.get("UGW_ANTHROPIC_UPSTREAM", "").strip()
        return values | {"upstream": url} if url and not str(values.get("upstream", "")).strip() else values

    @model_validator(mode="after")
    def _require_model(self) -> Self:
        """Refuse flags that don't go together, and a missing --model or --shapes."""
        if self.missing:
            if self.check or self.prune:
                raise ValueError("--missing writes no file, so it does not go with --check or --prune")
            if (self.no_cache or self.no_cache_writes) and not self.model:
                raise ValueError("--model is required, to say which models have no cache or no writes")
        elif not self.shapes:
            raise ValueError("--shapes is required, unless --missing keeps the shapes in the ledger")
        elif not self.model and not self.check:
            raise ValueError("--model is required, unless --check takes the models from the file")
        return self

    @property
    def file(self) -> Path:
        """The shapes file, which only --missing can do without."""
        assert self.shapes
        return self.shapes

    def collect_headers(self) -> dict[str, str]:
        """Return the probes' headers: the credentials from the environment, overridden by each --header."""
        headers = {}
        for variable, name, prefix in (
            ("ANTHROPIC_API_KEY", "x-api-key", ""),
            ("ANTHROPIC_AUTH_TOKEN", "authorization", "Bearer "),
        ):
            if found := read_secret(variable):
                secret = found.get_secret_value()
                if not is_header_value(secret):
                    raise SetupError(f"{variable} holds a character that can't go in a header")
                headers[name] = prefix + secret
        for name, _, value in (header.partition(":") for header in self.header):
            headers[name.strip().lower()] = value.strip()
        return headers
