"""The `usage-gateway` command. It imports a subcommand's module only to run it."""

import argparse
import logging
import re
import signal
import sys
import traceback
from importlib import import_module
from importlib.metadata import version
from typing import NamedTuple, NoReturn

from ..config.cache import CacheSettings
from ..config.dashboard import DASHBOARD_KEY, DashboardSettings
from ..config.demo import DemoSettings
from ..config.errors import SetupError
from ..config.fields import EnvironmentSettings
from ..config.ledger import BackupSettings, ExportSettings, ImportSettings, PruneSettings
from ..config.measure import MeasureSettings
from ..config.reconcile import ADMIN_KEY, ReconcileSettings
from ..config.report import CloseSettings, ReportSettings
from ..config.settings import MEASURE_KEY, Settings
from ..config.shapes import ShapesSettings
from .flags import add_flags, describe_unknown_variables, describe_variables, read_settings
from .terminal import say


class Command(NamedTuple):
    # Its module in this package has a `run` that takes the settings and returns the exit status.
    # For a name of two words, such as "ledger export", that is `run_export` in ledger.py.
    name: str
    summary: str
    settings: type[EnvironmentSettings]  # its docstring is the command's description


COMMANDS = (
    Command("serve", "run the gateway", Settings),
    Command(
        "measure", "find out how an upstream counts cached tokens, with a few paid requests", MeasureSettings
    ),
    Command("shapes", "show which models have verified token counts, and why others don't", ShapesSettings),
    Command("report", "show what was spent, by team, model or day", ReportSettings),
    Command(
        "reconcile", "check the recorded costs against a vendor's usage and cost reports", ReconcileSettings
    ),
    Command("cache", "say what prompt-cache misses cost, and why", CacheSettings),
    Command("close", "write a month's pages for each team, and a chargeback file", CloseSettings),
    Command("dashboard", "serve a web page on which everyone sees their own spend", DashboardSettings),
    Command("demo", "try the gateway on a simulated upstream, with no key", DemoSettings),
    Command("ledger backup", "copy a SQLite ledger, also while it is in use", BackupSettings),
    Command("ledger export", "print the records as JSON lines", ExportSettings),
    Command(
        "ledger import", "restore records from a backup, a spool, an export or usage logs", ImportSettings
    ),
    Command("ledger prune", "delete old records", PruneSettings),
)
GROUPS = {"ledger": "back up, export, import or prune the ledger's records"}
_KEY_FLAGS = {
    "--measure-key": f"{MEASURE_KEY} for `serve`",
    "--admin-key": f"{ADMIN_KEY} for `reconcile`",
    "--dashboard-key": f"{DASHBOARD_KEY} for `dashboard`",
}


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Raise argparse's complaint as a SetupError. An unknown command is named only if it is a word."""
        # A stray word may be a key or a URL with a password, so only a plain word is repeated.
        message = re.sub(r"(invalid choice): (?!'[a-z]+' \().* (\(choose from)", r"\1 \2", message)
        raise SetupError(f"{message}; see {self.prog} --help")


def main(arguments: list[str] | None = None) -> int:
    """Run the command that the arguments name, print any error, and return the exit status."""
    logging.basicConfig(format="usage-gateway: %(message)s")
    logging.getLogger(__name__.partition(".")[0]).setLevel(logging.INFO)
    try:
        return _run(arguments)
    except SetupError as error:
        say(f"usage-gateway: {error}", sys.stderr)
        return 2
    except KeyboardInterrupt:
        say("usage-gateway: interrupted", sys.stderr)
        return 130
    except Exception:  # Python's own exit status, 1, means "over budget" or "does not agree" here
        traceback.print_exc()
        return 2


def _run(arguments: list[str] | None) -> int:
    """Parse the arguments, read the command's settings, run it, and return its exit status."""
    parser = _build_parser()
    namespace, unknown = parser.parse_known_args(arguments)
    flags = vars(namespace)
    command: Command | None = flags.pop("command", None)
    if unknown:
        # A stray word may be a key, so only a flag's name is repeated.
        name = unknown[0].partition("=")[0] if re.match(r"--|-\w$", unknown[0]) else "value without a flag"
        if variable := _KEY_FLAGS.get(name):
            raise SetupError(f"unexpected {name}; other users can see a flag, so set {variable}")
        command_name = command.name if command else "COMMAND"
        raise SetupError(f"unexpected {name}; see usage-gateway {command_name} --help")
    if command is None:
        parser.print_help()
        return 2
    for notice in describe_unknown_variables(one.settings for one in COMMANDS):
        say(f"usage-gateway: {notice}", sys.stderr)
    settings = read_settings(command.settings, flags)
    if command.name != "serve":  # `serve` handles these signals itself
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, signal.default_int_handler)  # so that temporary files are deleted
    module, *action = command.name.split()
    status: int = getattr(import_module(f".{module}", __package__), "_".join(["run", *action]))(settings)
    return status


def _build_parser() -> argparse.ArgumentParser:
    """Return the parser with a subcommand for each of COMMANDS, whose flags come from its settings."""
    parser = _ArgumentParser(
        prog="usage-gateway",
        description="A reverse proxy for LLM APIs whose token counts can be billed from.",
        epilog="New here? Run: usage-gateway demo",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('usage-gateway')}")
    groups = {"": parser.add_subparsers(metavar="COMMAND")}
    for command in COMMANDS:
        group, _, name = command.name.rpartition(" ")
        if group not in groups:
            parent = groups[""].add_parser(group, help=GROUPS[group], allow_abbrev=False)
            actions = ",".join(one.name.split()[1] for one in COMMANDS if one.name.startswith(f"{group} "))
            groups[group] = parent.add_subparsers(metavar=f"{{{actions}}}", required=True)
        subparser = groups[group].add_parser(
            name,
            help=command.summary,
            description=command.settings.__doc__,
            epilog=describe_variables(command.settings),
            allow_abbrev=False,
        )
        subparser.set_defaults(command=command)
        add_flags(subparser, command.settings)
    return parser
