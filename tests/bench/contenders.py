"""Starts each contender before a given upstream, on the given cores."""

import tempfile
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from string import Template
from types import ModuleType
from typing import NamedTuple

from tests.support import wire
from tests.support.process import COMMAND, bare_environment, clean_environment, find_free_port

from . import nginx, tls
from .accounts import Accounts, PeerRecords
from .apis import messages
from .network import require_loopback_only
from .peers import PEERS
from .processes import ProcessTree, launch

DIRECT, GATEWAY, NGINX = "direct", "gateway", "nginx"
WORKERS = "{gateway}, 2 workers"
METRICS = "{gateway} with metrics"
LEDGER_OFF = "{gateway} with `--ledger off`"
FLAGS = {
    GATEWAY: [],
    WORKERS: ["--workers", 2],
    METRICS: ["--metrics-port", 0],
    LEDGER_OFF: ["--ledger", "off"],
}


class Setup(NamedTuple):
    """What a contender is started for."""

    upstream_url: str
    api: ModuleType
    cores: tuple[int, ...]


@dataclass
class Contender:
    name: str
    url: str
    tree: ProcessTree | None = None  # none for a direct connection
    accounts: Accounts | PeerRecords | None = None  # if it stores a record of each request
    marks: bool = False  # whether it corrects and marks the usage of Messages
    rewrites: bool = False  # whether it may write each request's and answer's JSON anew
    headers: dict = field(default_factory=dict)

    def build_headers(self, api):
        return api.HEADERS | self.headers

    def wait_until_idle(self):
        if self.tree:
            self.tree.wait_until_idle()

    def skip_log(self):
        """What a failed trial left in the log must not fail the next one."""
        if self.accounts:
            self.accounts.skip_to_end()

    def check_log(self, workload, outputs, abandoned=0):
        if self.accounts:
            self.accounts.check_log(workload.api, outputs, abandoned)


class Entrant(NamedTuple):
    """A contender that is not started yet."""

    name: str
    start: Callable
    role: str  # the name by which trials ask for it

    @property
    def has_ledger(self):
        return self.role in FLAGS and self.role != LEDGER_OFF

    def takes_part(self, trial):
        is_able = self.role not in PEERS or trial.workload.api in PEERS[self.role].apis
        return is_able and self.role in (GATEWAY, *trial.others)


def list_entrants(launchers, others):
    """`launchers` maps each gateway's name to its command, and `others` names peers and nginx."""
    entrants = [Entrant(DIRECT, run_direct, DIRECT)]
    for gateway, launcher in launchers.items():
        for role, flags in FLAGS.items():
            name = name_variant(role, gateway)
            entrants.append(Entrant(name, partial(run_gateway, name, launcher, flags), role))
    for name in others:
        entrants.append(Entrant(name, run_nginx if name == NGINX else partial(run_peer, PEERS[name]), name))
    return entrants


def name_variant(role, gateway):
    """The name of the contender that has `role` beside `gateway`. A peer's name is its role."""
    return gateway if role == GATEWAY else role.format(gateway=gateway)


@contextmanager
def scratch_folder():
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        yield Path(name)


@contextmanager
def run_direct(setup):
    yield Contender(DIRECT, setup.upstream_url)


@contextmanager
def run_gateway(name, launcher, flags, setup):
    port = find_free_port()
    shapes = wire.both_modes(setup.upstream_url)
    for shape in shapes:
        for probe in shape["evidence"]:
            probe["usage"] |= messages.USAGE_DETAILS
    with scratch_folder() as folder:
        (folder / "shapes.json").write_bytes(wire.shapes_file(shapes))
        command = [*launcher, "serve", "--upstream", setup.upstream_url, "--shapes", folder / "shapes.json"]
        command += ["--host", "127.0.0.1", "--port", port, *flags]
        env = clean_environment({"XDG_STATE_HOME": str(folder / "state")})
        if setup.upstream_url.startswith("https"):
            env["SSL_CERT_FILE"] = str(tls.write_authority(folder))
        accounts = Accounts(folder / "stdout", [*COMMAND, "ledger", "export"], env)
        with launch(
            command, port=port, cores=setup.cores, folder=folder, env=env, cwd=Path.cwd(), stop_seconds=5
        ) as tree:
            yield Contender(name, f"http://127.0.0.1:{port}", tree, accounts, marks=True)


@contextmanager
def run_nginx(setup):
    with scratch_folder() as folder, nginx.run_proxy(folder, setup.upstream_url, setup.cores) as (url, tree):
        yield Contender(NGINX, url, tree)


@contextmanager
def run_peer(peer, setup):
    require_loopback_only()
    port = find_free_port()
    values = {"UPSTREAM": setup.upstream_url, "PORT": port, "SPARE_PORT": find_free_port()}
    values |= {"API": setup.api.TITLE, "PROVIDER": setup.api.PROVIDER, "MODEL": setup.api.MODEL}

    def fill(text):
        return Template(text).substitute(values)

    program, *arguments = fill(peer.command).split()
    command = [peer.install() / program, *arguments]
    with scratch_folder() as folder:
        for name, text in peer.files.items():
            (folder / name).write_text(fill(text))
        env = bare_environment(folder) | {name: fill(value) for name, value in peer.env.items()}
        records = PeerRecords(folder / peer.records[0], peer.records[1]) if peer.records else None
        with launch(command, port=port, cores=setup.cores, folder=folder, env=env) as tree:
            url = f"http://127.0.0.1:{port}"
            yield Contender(peer.name, url, tree, records, rewrites=True, headers=peer.headers or {})
