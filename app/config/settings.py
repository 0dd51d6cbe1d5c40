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
    if not HEADER_NAME.fullmatch(name):
        raise ValueError("expected a header's name, such as x-tenant")
    # An authenticating proxy passes on who the caller is under names such as x-authenticated-user.
    if _CREDENTIAL.search(name.lower().replace("authenticated", "")):
        raise ValueError(
            "that header looks like a credential, which must not be logged; key_hash tells keys apart"
        )
    return name.lower()


def _clean_prefix(prefix: str) -> str:
    if not re.fullmatch(r"[\w./~%-]+(/\*)?", prefix.strip()):
        raise ValueError("expected the start of a path, such as /gemini, or / for all")
    return f"/{prefix.strip().strip('/*')}".rstrip("/")


RecordedHeader = Annotated[str, AfterValidator(_check_recorded_header)]
PathPrefix = Annotated[str, AfterValidator(_clean_prefix)]


class Settings(BudgetSettings, LedgerSettings):
    """Forward /v1/ to the upstream, and rewrite measured Messages usage into exclusive, marked buckets.
    The usage log goes to standard output. With a key for the upstream in the variable UGW_MEASURE_KEY,
    it measures the routes that traffic uses by itself."""

    upstream: RootUrl | None = Field(None, title="URL", description="the upstream of both APIs")
    anthropic_upstream: BaseUrl | None = Field(
        None, title="URL", description="the Anthropic SDK's base_url; wins over --upstream"
    )
    openai_upstream: BaseUrl | None = Field(
        None, title="URL", description="the OpenAI SDK's base_url, with its /v1; wins over --upstream"
    )
    shapes: UserPath | None = Field(
        None, title="FILE", description="the file that `measure` wrote; read again when it changes"
    )
    host: str = Field("127.0.0.1", title="ADDRESS", description="the address to listen on")
    port: int = Field(8080, ge=0, le=65535, title="PORT", description="the port to listen on")
    workers: int = Field(
        1, ge=1, le=64, title="N", description="the processes that serve requests; each can use one core"
    )
    metrics_port: int | None = Field(
        None, ge=0, le=65535, title="PORT", description="serve Prometheus metrics on this port"
    )
    tenant_header: RecordedHeader | None = Field(
        None, title="NAME", description="a request header whose value is logged as the tenant"
    )
    tag_header: Annotated[list[RecordedHeader], NoDecode, BeforeValidator(split_list)] = Field(
        [], title="NAME", description="a request header whose value is logged as a tag; repeat for more"
    )
    prices: UserPath | None = Field(
        None, title="FILE", description="your own prices for the metric of dollars, as for `report`"
    )
    tenants: UserPaths = Field(
        [], title="FILE", description="the tenant of each key for that metric, as for `report`"
    )
    pass_path: Annotated[list[PathPrefix], NoDecode, BeforeValidator(split_list)] = Field(
        [],
        title="PREFIX",
        description="also forward the paths under this to --upstream; / for all; repeat for more",
    )
    read_timeout: float = Field(
        3600, gt=0, le=86400, title="SECONDS", description="give up on a request after this much silence"
    )
    drain_timeout: float = Field(
        600, ge=0, le=86400, title="SECONDS", description="how long open requests may run after SIGTERM"
    )
    buffer_mib: int = Field(
        512, ge=1, le=2**20, title="MIB", description="the memory for all the bodies held at one time"
    )
    output_only_deltas: bool = Field(
        False, description="take repeated input counts off a marked stream's message_delta"
    )
    request_stream_usage: bool = Field(
        False, description="ask for the usage of a Chat stream whose caller did not"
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
        if not (self.anthropic_url or self.openai_url):
            raise ValueError("no upstream: give --upstream, --anthropic-upstream or --openai-upstream")
        names = {self.host, *(LOOPBACK if self.host in (*LOOPBACK, "0.0.0.0") else ())}
        for url in filter(None, (self.anthropic_url, self.openai_url)):
            parts = urlsplit(url)
            if parts.hostname in names and (parts.port or DEFAULT_PORTS[parts.scheme]) == self.port:
                raise ValueError(f"the upstream {url} is this gateway's own address; choose another --port")
        if self.pass_path and not self.upstream:
            raise ValueError("--pass-path forwards to --upstream, which is not given")
        if self.metrics_port and self.metrics_port == self.port:
            raise ValueError("--metrics-port must differ from --port")
        return self

    @model_validator(mode="after")
    def _check_workers(self) -> Self:
        if self.workers > 1 and self.ledger == OFF:
            raise ValueError("--workers above 1 need a ledger to share withdrawn shapes, and --ledger is off")
        if self.buffer_mib < self.workers:
            raise ValueError("--buffer-mib is divided among the --workers, and must give each at least 1")
        return self

    @model_validator(mode="after")
    def _check_measuring(self) -> Self:
        if not self.measure_key:
            return self
        if not is_header_value(self.measure_key.get_secret_value()):
            raise ValueError(f"{MEASURE_KEY} holds a character that can't go in a header")
        if self.ledger == OFF:
            raise ValueError(f"{MEASURE_KEY} needs a ledger to keep its budget in, and --ledger is off")
        if not self.anthropic_url:
            raise ValueError(f"{MEASURE_KEY} is for Messages: give --upstream or --anthropic-upstream")
        return self
