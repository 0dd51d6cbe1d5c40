"""The settings of `demo`."""

from pydantic import Field

from .fields import EnvironmentSettings


class DemoSettings(EnvironmentSettings):
    """Measure a simulated upstream and put the gateway before it. Needs no key and no network."""

    keep: bool = Field(
        False, description="leave it running, with a dashboard of two made-up months, and print lines to try"
    )
