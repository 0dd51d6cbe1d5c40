"""The other gateways that read usage, each at log level warn and otherwise as its makers ship it.

In a command, a file or a variable, `$UPSTREAM` is the upstream's origin, `$PORT` and `$SPARE_PORT` are free
ports, and `$API` names the API under load, with its `$PROVIDER` and `$MODEL`.
"""

from types import ModuleType
from typing import NamedTuple

from tests.interop.peers import install_python

from .apis import APIS, chat, messages

RESOLVED_AS_OF = "2026-12-26T00:00:00Z"


class Peer(NamedTuple):
    name: str
    package: str
    version: str
    apis: tuple[ModuleType, ...]
    command: str  # its first word is a program in the package's environment
    files: dict[str, str]
    env: dict[str, str]
    headers: dict[str, str] | None = None
    # If it stores a record of each request: the SQLite file, and a query for the input and output tokens.
    records: tuple[str, str] | None = None

    def install(self):
        """Returns the `bin` folder of its own environment."""
        return install_python(f"{self.package}=={self.version}", as_of=RESOLVED_AS_OF)


SMG = Peer(
    name="SMG",
    package="smg",
    version="1.13.0",
    apis=APIS,  # Its metrics count tokens only for JSON answers on Messages.
    command="smg launch --backend $PROVIDER --worker-urls $UPSTREAM --host 127.0.0.1 --port $PORT "
    "--prometheus-host 127.0.0.1 --prometheus-port $SPARE_PORT --log-level warn --disable-health-check",
    files={},
    env={},
)
SWITCHYARD = Peer(
    name="Switchyard",
    package="nemo-switchyard",
    version="0.3.0",
    apis=APIS,
    command="python serve.py",  # The wheel has no command.
    files={
        "serve.py": "import signal, switchyard_rust.server as rust\n"
        "server = rust.Server('config.toml', $PORT)\n"
        "signal.pause()",
        "config.toml": """
            schema_version = 1
            llm_clients.Messages = {format = "anthropic_messages", base_url = "$UPSTREAM"}
            llm_clients.Chat = {format = "openai_chat", base_url = "$UPSTREAM/v1"}
            llm_clients.Responses = {format = "openai_responses", base_url = "$UPSTREAM/v1"}
            targets.upstream = {id = "$MODEL", llm_client = "$API"}
            routes.all = {id = "$MODEL", type = "passthrough", target = "upstream"}
        """,
    },
    env={"RUST_LOG": "warn"},
)
LITELLM = Peer(
    name="LiteLLM Rust",
    package="litellm-proxy",
    version="1.114.3",
    apis=(messages,),  # It answers the others with a 501.
    command="litellm-gateway",
    files={
        "config.yaml": """
            general_settings: {master_key: sk-bench}
            model_list:
              - model_name: $MODEL
                litellm_params: {model: $PROVIDER/$MODEL, api_base: '$UPSTREAM', api_key: dummy}
        """
    },
    env={
        "HOST": "127.0.0.1",
        "PORT": "$PORT",
        "LITELLM_CONFIG": "config.yaml",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "RUST_LOG": "warn",
    },
    headers={"x-api-key": "sk-bench"},  # It serves nobody without a key.
)
FERRO = Peer(
    name="Ferro",
    package="ferrogw",
    version="1.5.10",
    # It answers Messages with a 404. On Responses, it loses the row of a client that hangs up promptly.
    apis=(chat,),
    command="ferrogw serve",
    files={
        "config.json": """{
            "strategy": {"mode": "single"},
            "targets": [{"virtual_key": "openai"}],
            "plugins": [{
                "name": "request-logger", "type": "logging", "stage": "after_request",
                "enabled": true, "config": {"persist": true}
            }]
        }"""
    },
    env={
        "PORT": "$PORT",
        "GATEWAY_CONFIG": "config.json",
        "OPENAI_API_KEY": "dummy",
        "OPENAI_BASE_URL": "$UPSTREAM/v1",
        "ALLOW_UNAUTHENTICATED_PROXY": "true",
        "RATE_LIMIT_RPS": "0",
        "FERRO_MODEL_CATALOG_TIMEOUT": "0",
        "LOG_LEVEL": "warn",
        "REQUEST_LOG_STORE_BACKEND": "sqlite",
        # Its default journal is slow, so it gets the settings of our ledger.
        "REQUEST_LOG_STORE_DSN": "log.db?_pragma=journal_mode(WAL)&_pragma=synchronous(NORMAL)",
    },
    records=("log.db", "SELECT prompt_tokens, completion_tokens FROM request_logs"),
)
PEERS = {peer.name: peer for peer in (SMG, SWITCHYARD, LITELLM, FERRO)}
