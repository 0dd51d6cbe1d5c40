"""The settings of `serve`."""

import re
from functools import cached_property
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator
from pydantic_settings import NoDecode

from .fields import (
    HEADER_NAME,
    BaseUrl,
    BudgetSettings,
    RootUrl,
    UserPath,
    UserPaths,
    is_header_value,
    read_secret,
    split_list,
)
from .ledger import OFF, LedgerSettings
from .urls import DEFAULT_PORTS

MEASURE_KEY = "UGW_MEASURE_KEY"  # it has no flag, since every user of a machine can read a command line
LOOPBACK = ("127.0.0.1", "localhost")
_CREDENTIAL = re.compile(
    r"authoriz|authenticat|cookie|secret|passw|credential|signature|assertion|bearer|jwt"
    r"|(?:api|access)[-_]?key|(?:auth|key|token)s?$"
)


def _check_recorded_header(name: str) -> str:
    """Return a header's name in lower case. Raises ValueError if it is invalid or looks like a credential."""
    if not HEADER_NAME.fullmatch(name):
        raise ValueError("expected a header's name, such as x-tenant")
    # An authenticating proxy passes on who the caller is under names such as x-authenticated-user.
    if _CREDENTIAL.search(name.lower().replace("authenticated", "")):
        raise ValueError(
            "that header looks like a credential, which must not be logged."
            " To bill by API key, use `usage-gateway report --by key`."
        )
    return name.lower()


def _clean_prefix(prefix: str) -> str:
    """Return a --pass-path prefix with one leading slash and no trailing one. `/` becomes empty."""
    if not re.fullmatch(r"[\w./~%-]+(/\*)?", prefix.strip()):
        raise ValueError("expected the start of a path, such as /gemini, or / for all")
    return f"/{prefix.strip().strip('/*')}".rstrip("/")


RecordedHeader = Annotated[str, AfterValidator(_check_recorded_header)]
PathPrefix = Annotated[str, AfterValidator(_clean_prefix)]


class Settings(BudgetSettings, LedgerSettings):
    """Forward LLM requests to the upstream, such as LiteLLM, and record each one's token usage in the ledger.
    Each record is also printed to standard output. Set the variable UGW_MEASURE_KEY to an API key for the
    upstream, and the gateway measures how it counts cached tokens, and corrects Messages responses."""

    upstream: RootUrl | None = Field(
        None, title="URL", description="where to forward Anthropic and OpenAI requests"
    )
    anthropic_upstream: BaseUrl | None = Field(
        None,
        title="URL",
        description="where to forward Anthropic requests, without /v1; wins over --upstream",
    )
    openai_upstream: BaseUrl | None = Field(
        None, title="URL", description="where to forward OpenAI requests, with /v1; wins over --upstream"
    )
    shapes: UserPath | None = Field(
        None, title="FILE", description="the measurements that `measure` wrote; read again when they change"
    )
    host: str = Field("127.0.0.1", title="ADDRESS", description="the address to listen on")
    port: int = Field(8080, ge=0, le=65535, title="PORT", description="the port to listen on")
    workers: int = Field(
        1, ge=1, le=64, title="N", description="how many processes serve requests; each can use one core"
    )
    metrics_port: int | None = Field(
        None, ge=0, le=65535, title="PORT", description="serve Prometheus metrics on this port"
    )
    tenant_header: RecordedHeader | None = Field(
        None, title="NAME", description="a request header that names the team or customer to bill"
    )
    tag_header: Annotated[list[RecordedHeader], NoDecode, BeforeValidator(split_list)] = Field(
        [],
        title="NAME",
        description="a request header to record, for `report --by tag:NAME`; repeat for more",
    )
    prices: UserPath | None = Field(
        None, title="FILE", description="your own prices, as for `report`; used only in the cost metric"
    )
    tenants: UserPaths = Field(
        [],
        title="FILE",
        description="the tenant of each API key, as for `report`; used only in the cost metric",
    )
    pass_path: Annotated[list[PathPrefix], NoDecode, BeforeValidator(split_list)] = Field(
        [],
        title="PREFIX",
        description="also forward paths outside /v1/ that start with this; / for all; repeat for more",
    )
    read_timeout: float = Field(
        3600,
        gt=0,
        le=86400,
        title="SECONDS",
        description="end a request if the upstream sends nothing for this long",
    )
    drain_timeout: float = Field(
        600, ge=0, le=86400, title="SECONDS", description="how long open requests may run after SIGTERM"
    )
    buffer_mib: int = Field(
        512,
        ge=1,
        le=2**20,
        title="MIB",
        description="the memory for buffering request and response bodies, in all",
    )
    output_only_deltas: bool = Field(
        False,
        description="remove repeated input counts from message_delta, for clients that would add them up",
    )
    request_stream_usage: bool = Field(
        False, description="add include_usage to Chat Completions streams, so that they can be billed"
    )

    @cached_property
    def measure_key(self) -> SecretStr | None:
        return read_secret(MEASURE_KEY)

    @property
    def anthropic_url(self) -> str | None:
        return self.anthropic_upstream or self.upstream

    @property
    def openai_url(self) -> str | None:
        return self.openai_upstream or (self.upstream and f"{self.upstream}/v1")

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        """Check that there is an upstream, and that the addresses and ports don't clash."""
        if not (self.anthropic_url or self.openai_url):
            raise ValueError("no upstream: give --upstream, --anthropic-upstream or --openai-upstream")
        names = {self.host}
        if self.host in (*LOOPBACK, "0.0.0.0"):
            names.update(LOOPBACK)
        for url in filter(None, (self.anthropic_url, self.openai_url)):
            parts = urlsplit(url)
            if parts.hostname in names and (parts.port or DEFAULT_PORTS[parts.scheme]) == self.port:
                raise ValueError(f"the upstream {url} is this gateway's own address; choose another --port")
        if self.pass_path and not self.upstream:
            raise ValueError("--pass-path forwards to --upstream, which is not given; add --upstream URL")
        if self.metrics_port and self.metrics_port == self.port:
            raise ValueError("--metrics-port must differ from --port")
        return self

    @model_validator(mode="after")
    def _check_workers(self) -> Self:
        """Refuse several workers with no ledger, or with less than 1 MiB of --buffer-mib for each."""
        if self.workers > 1 and self.ledger == OFF:
            raise ValueError("--workers above 1 need a ledger; remove `--ledger off`, or use one worker")
        if self.buffer_mib < self.workers:
            raise ValueError("--buffer-mib is divided among the --workers; set it to at least their number")
        return self

    @model_validator(mode="after")
    def _check_measuring(self) -> Self:
        """Refuse a measuring key that can't go in a header, or has no ledger or no Anthropic upstream."""
        if not self.measure_key:
            return self
        if not is_header_value(self.measure_key.get_secret_value()):
            raise ValueError(f"{MEASURE_KEY} holds a character that can't go in a header; copy the key again")
        if self.ledger == OFF:
            raise ValueError(
                f"{MEASURE_KEY} needs a ledger to track what measuring costs; remove `--ledger off`"
            )
        if not self.anthropic_url:
            raise ValueError(
                f"{MEASURE_KEY} is only for the Anthropic API: give --upstream or --anthropic-upstream"
            )
        return self
