"""The settings of `reconcile`."""

from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic_settings import NoDecode

from .errors import SetupError
from .fields import RootUrl, UserPath, is_header_value, read_secret
from .ledger import POSITIONAL
from .report import InquirySettings

ADMIN_KEY = "UGW_ADMIN_KEY"  # it has no flag, since every user of a machine can read a command line
_OTHER_SELLERS_KEYS = {"anthropic": "sk-admin-", "openai": "sk-ant-"}


def _split_names(value: Any) -> list[str]:
    text = value if isinstance(value, str) else ",".join(value)
    return [name.strip() for name in text.split(",") if name.strip()]


def _parse_percent(text: object) -> Decimal:
    """Read "0.5%" or "0.5" as the number 0.5."""
    try:
        return Decimal(str(text).removesuffix("%"))
    except InvalidOperation:
        raise ValueError("expected a percentage of the bill, such as 0.5%") from None


def _check_file_name(path: Path) -> Path:
    """Refuse a key or a URL in place of a file, since the error for a missing file would print it."""
    if str(path).startswith(("sk-", ADMIN_KEY, "http:/", "https:/")) and not path.exists():
        raise ValueError(f"expected a file; the key goes in {ADMIN_KEY}, and a URL after --admin-url")
    return path


Names = Annotated[list[str], NoDecode, BeforeValidator(_split_names)]


class ReconcileSettings(InquirySettings):
    """Check a seller's bill against the ledger, by UTC day and model. The default period is this month.
    With no FILE, the seller's reports are fetched with the admin key in UGW_ADMIN_KEY. Exit status: 0 if the
    two agree, 1 if they differ or too much went unchecked, 2 if something could not be read."""

    seller: Annotated[Literal["anthropic", "openai"], BeforeValidator(lambda text: str(text).lower())] = (
        Field(title="anthropic|openai", description="whose bill to check")
    )
    files: Annotated[list[Annotated[UserPath, AfterValidator(_check_file_name)]], POSITIONAL] = Field(
        [], title="FILE", description="the seller's cost and usage reports, as CSV or as the API's JSON pages"
    )
    admin_url: RootUrl | None = Field(None, title="URL", description="fetch the reports from this address")
    tolerance: Annotated[Decimal, BeforeValidator(_parse_percent)] = Field(
        Decimal(1),
        ge=0,
        le=10**6,
        title="PERCENT",
        description="the difference to allow, as a share of the bill",
    )
    workspace: Names = Field([], title="ID", description="only this Anthropic workspace; repeat for more")
    project: Names = Field([], title="ID", description="only this OpenAI project; repeat for more")
    api_key_id: Names = Field(
        [], title="ID", description="only the key with this id or name; repeat for more"
    )

    @model_validator(mode="after")
    def _check_narrowing(self) -> Self:
        """Refuse a --workspace, --project or --api-key-id that the seller can't filter by, or is a key."""
        if self.workspace and self.seller == "openai":
            raise ValueError("--workspace is Anthropic's; OpenAI has --project")
        if self.project and self.seller == "anthropic":
            raise ValueError("--project is OpenAI's; Anthropic has --workspace")
        if any(name.startswith("sk-") for name in (*self.workspace, *self.project, *self.api_key_id)):
            raise ValueError(
                "--workspace, --project and --api-key-id take an id or a name, and never a key itself"
            )
        if self.api_key_id and self.seller == "anthropic" and not self.files:
            raise ValueError(
                "--api-key-id: Anthropic's API has no costs by key; use --workspace or CSV files"
            )
        return self

    @property
    def narrowing(self) -> dict[str, list[str]]:
        """The given values of --workspace, --project and --api-key-id, by flag."""
        flags = {"--workspace": self.workspace, "--project": self.project, "--api-key-id": self.api_key_id}
        return {flag: names for flag, names in flags.items() if names}


def read_admin_key(seller: str) -> str:
    """Return the key in UGW_ADMIN_KEY. Raise SetupError if it is unset, malformed or another seller's."""
    if not (secret := read_secret(ADMIN_KEY)):
        raise SetupError(
            f"set {ADMIN_KEY} to an admin key of the seller, or give its cost and usage exports as files"
        )
    key = secret.get_secret_value()
    if not is_header_value(key) or " " in key:
        raise SetupError(f"{ADMIN_KEY} holds a character that no key has; copy the key again")
    if key.startswith(_OTHER_SELLERS_KEYS[seller]):
        raise SetupError(f"{ADMIN_KEY} holds another seller's key, which is not sent to {seller}")
    return key
