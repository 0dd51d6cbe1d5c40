"""The settings of `dashboard`, and the question that one of its addresses asks."""

from pydantic import Field
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource

from .errors import SetupError
from .fields import read_secret
from .report import BudgetsFile, ReportSettings, TeamSettings

DASHBOARD_KEY = "UGW_DASHBOARD_KEY"  # it has no flag, since every user of a machine can read a command line
SHORTEST_KEY = 16


class DashboardSettings(TeamSettings):
    """Serve a web page of what is being spent. It only reads the ledger. The operator signs in with the key
    in the variable UGW_DASHBOARD_KEY; if that is unset, a link with a new key is printed."""

    budgets: BudgetsFile = None
    # These have variables of their own, since UGW_HOST and UGW_PORT are meant for the gateway.
    dashboard_host: str = Field("127.0.0.1", title="ADDRESS", description="where to listen")
    dashboard_port: int = Field(8081, ge=0, le=65535, title="PORT", description="0 takes a free one")


class Query(ReportSettings):
    """The report's flags as query parameters. Variables have no say in them."""

    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls, _: type[BaseSettings], init_settings: PydanticBaseSettingsSource, **others: object
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)


def read_operator_key() -> str | None:
    """Return the key in UGW_DASHBOARD_KEY, or None if it is unset. Raise SetupError if it is too short."""
    key = read_secret(DASHBOARD_KEY)
    if key and len(key.get_secret_value()) < SHORTEST_KEY:
        raise SetupError(
            f"{DASHBOARD_KEY} must have at least {SHORTEST_KEY} characters; `openssl rand -hex 16` makes one"
        )
    return key.get_secret_value() if key else None
