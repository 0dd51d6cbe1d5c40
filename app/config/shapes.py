"""The settings of `shapes`."""

from typing import Self

from pydantic import Field, model_validator

from .fields import BudgetSettings, RootUrl, UserPath
from .ledger import LedgerSettings
from .measure import ModelNames


class ShapesSettings(BudgetSettings, LedgerSettings):
    """List each route in use (a model, streamed or not, with or without thinking), its share of the traffic,
    and whether its responses are marked, which means that their token counts are verified.
    --no-cache-writes and --no-cache state a fact about each --model, for every gateway on the ledger."""

    shapes: UserPath | None = Field(
        None, title="FILE", description="the shapes file that `serve` was given, if any"
    )
    upstream: RootUrl | None = Field(
        None, title="URL", description="only this upstream (default: all in the ledger)"
    )
    anthropic_upstream: RootUrl | None = Field(
        None, title="URL", description="the same as --upstream, and wins over it"
    )
    model: ModelNames = Field([], title="NAME", description="only this model; repeat for more")
    no_cache_writes: bool = Field(False, description="state that these models do not bill for cache writes")
    no_cache: bool = Field(False, description="state that these models have no prompt cache")
    take_back: bool = Field(False, description="undo --no-cache and --no-cache-writes for these models")
    export: UserPath | None = Field(
        None,
        title="FILE",
        description="write all measurements in use, from the ledger and --shapes, to a shapes file",
    )
    as_json: bool = Field(False, alias="ugw_json", description="print JSON")

    @model_validator(mode="after")
    def _check_declaration(self) -> Self:
        """Refuse --take-back with --no-cache or --no-cache-writes, and any of them without --model."""
        declares = self.no_cache or self.no_cache_writes
        if declares and self.take_back:
            raise ValueError("give either --take-back, or --no-cache and --no-cache-writes")
        if (declares or self.take_back) and not self.model:
            raise ValueError("--model is required, to say which models this is about")
        return self
