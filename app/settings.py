"""The settings of `serve`. Each field is a flag, and a variable with the prefix UGW_."""

import re
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from .usage.urls import clean_base_url, clean_root_url

LOOPBACK = ("127.0.0.1", "localhost")
HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
CREDENTIAL_HEADERS = (
    "api-key",
    "authorization",
    "cookie",
    "proxy-authorization",
    "x-api-key",
    "x-litellm-api-key",
)


def _check_tenant_header(name: str) -> str:
    if not HEADER_NAME.fullmatch(name):
        raise ValueError("expected a header's name, such as x-tenant")
    if name.lower() in CREDENTIAL_HEADERS:
        raise ValueError(
            "that header holds a credential, which must not be logged; key_hash tells keys apart"
        )
    return name.lower()


BaseUrl = Annotated[str, AfterValidator(clean_base_url)]
RootUrl = Annotated[str, AfterValidator(clean_root_url)]
ShapesPath = Annotated[Path, AfterValidator(Path.expanduser)]


class EnvironmentSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="UGW_")

    @model_validator(mode="before")
    @classmethod
    def _trim(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Compose files and Secrets leave stray white space, and empty values for what is unset."""
        trimmed = {name: value.strip() if isinstance(value, str) else value for name, value in values.items()}
        return {name: value for name, value in trimmed.items() if value != ""}


class Settings(EnvironmentSettings):
    upstream: RootUrl | None = Field(None, title="URL", description="the upstream of both APIs")
    anthropic_upstream: BaseUrl | None = Field(
        None, title="URL", description="the Anthropic SDK's base_url; wins over --upstream"
    )
    openai_upstream: BaseUrl | None = Field(
        None, title="URL", description="the OpenAI SDK's base_url, with its /v1; wins over --upstream"
    )
    shapes: ShapesPath | None = Field(
        None, title="FILE", description="the file that `measure` wrote; read again on SIGHUP"
    )
    host: str = Field("127.0.0.1", title="ADDRESS", description="the address to listen on")
    port: int = Field(8080, ge=0, le=65535, title="PORT", description="the port to listen on")
    metrics_port: int | None = Field(
        None, ge=0, le=65535, title="PORT", description="serve Prometheus metrics on this port"
    )
    tenant_header: Annotated[str, AfterValidator(_check_tenant_header)] | None = Field(
        None, title="NAME", description="a request header whose value is logged as the tenant"
    )
    read_timeout: float = Field(
        600, gt=0, le=86400, title="SECONDS", description="give up on a request after this much silence"
    )
    drain_timeout: float = Field(
        600, ge=0, le=86400, title="SECONDS", description="how long open requests may run after SIGTERM"
    )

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
            if urlsplit(url).hostname in names and urlsplit(url).port == self.port:
                raise ValueError(f"the upstream {url} is this gateway's own address; choose another --port")
        if self.metrics_port and self.metrics_port == self.port:
            raise ValueError("--metrics-port must differ from --port")
        return self
