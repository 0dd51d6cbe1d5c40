"""The `usage-gateway` command. Each subcommand imports only what it runs."""

import argparse
import re
import signal
import sys
from importlib.metadata import version
from typing import NoReturn, TypeVar, get_origin

from pydantic import ValidationError
from pydantic_settings import BaseSettings, SettingsError

from .errors import CommandError
from .measure.settings import MeasureSettings
from .settings import Settings
from .terminal import say

SomeSettings = TypeVar("SomeSettings", bound=BaseSettings)

VARIABLES = "Each flag is a variable too: UGW_UPSTREAM for --upstream, and so on. A flag wins."
SERVE = """Forward /v1/ to the upstream, and rewrite measured Messages usage into exclusive, marked buckets.
The usage log goes to standard output."""
MEASURE = """Send an upstream a few paid probes, and record how it counts cached tokens.
The key comes from ANTHROPIC_API_KEY or ANTHROPIC_AUTH_TOKEN. Exit status: 0 if every case was measured,
1 if some could not be (or --check found a difference), 2 for a bad call, no connection or a refused key."""
DEMO = "Measure a simulated upstream and put the gateway before it. Needs no key and no network."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CommandError(f"{message}; see {self.prog} --help")


def main(arguments: list[str] | None = None) -> int:
    try:
        return _run(arguments)
    except CommandError as error:
        say(f"usage-gateway: {error}", sys.stderr)
        return 2
    except KeyboardInterrupt:
        say("usage-gateway: interrupted", sys.stderr)
        return 130


def _run(arguments: list[str] | None) -> int:
    parser = _build_parser()
    namespace, unknown = parser.parse_known_args(arguments)
    if unknown:
        # A stray word may be a key, so only a flag's name is repeated.
        name = unknown[0].partition("=")[0] if re.match(r"--|-\w$", unknown[0]) else "value without a flag"
        raise CommandError(f"unexpected {name}; see usage-gateway {namespace.command or 'COMMAND'} --help")
    flags = vars(namespace)
    match flags.pop("command"):
        case "serve":
            settings = _read_settings(Settings, flags)
            from .server import serve

            serve(settings)
            return 0
        case "measure":
            from .measure.command import measure

            # So that a timeout or a lost terminal also saves what was paid for.
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) != signal.SIG_IGN:  # nohup
                    signal.signal(number, signal.default_int_handler)
            return measure(_read_settings(MeasureSettings, flags))
        case "demo":
            from .demo.command import demo

            return demo(keep=flags["keep"])
    parser.print_help()
    return 2


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="usage-gateway",
        description="A reverse proxy for LLM APIs whose token counts can be billed from.",
        epilog="New here? Run: usage-gateway demo",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('usage-gateway')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary, description, settings in (
        ("serve", "run the gateway", SERVE, Settings),
        ("measure", "find out how an upstream counts", MEASURE, MeasureSettings),
    ):
        command = commands.add_parser(
            name, help=summary, description=description, epilog=VARIABLES, allow_abbrev=False
        )
        _add_flags(command, settings)
    demo = commands.add_parser("demo", help="see it work, with no key", description=DEMO)
    demo.add_argument("--keep", action="store_true", help="leave both running, and print lines to try")
    return parser


def _add_flags(parser: argparse.ArgumentParser, settings: type[BaseSettings]) -> None:
    for name, field in settings.model_fields.items():
        name = field.alias or name
        flag, meaning = _name_flag(name), field.description or ""
        if field.annotation is bool:
            parser.add_argument(flag, dest=name, action="store_true", default=None, help=meaning)
            continue
        if field.is_required():
            meaning += " (required)"
        elif field.default:
            meaning += f" (default: {field.default})"
        action = "append" if get_origin(field.annotation) is list else "store"
        parser.add_argument(flag, dest=name, action=action, metavar=field.title, help=meaning)


def _read_settings(settings: type[SomeSettings], flags: dict[str, object]) -> SomeSettings:
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        return settings(**given)  # type: ignore[arg-type]
    except SettingsError as error:
        raise CommandError(str(error)) from None
    except ValidationError as invalid:
        # Only the cause is shown: the value may hold a secret.
        problem = invalid.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            raise CommandError(cause) from None
        name = str(problem["loc"][0])
        flag = _name_flag(name)
        if problem["type"] == "missing":
            raise CommandError(f"{flag} is required") from None
        variable = "UGW_" + flag[2:].upper().replace("-", "_")
        raise CommandError(f"{flag if name in given else variable}: {cause}") from None


def _name_flag(field_name: str) -> str:
    return "--" + field_name.removeprefix("ugw_").replace("_", "-")
