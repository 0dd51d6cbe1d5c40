"""Turns a command's settings into flags, and its flags and variables into settings."""

import argparse
import os
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import TypeVar, get_origin

from pydantic import ValidationError
from pydantic_settings import BaseSettings, SettingsError

from ..config.dashboard import DASHBOARD_KEY
from ..config.errors import SetupError
from ..config.ledger import POSITIONAL
from ..config.reconcile import ADMIN_KEY
from ..config.settings import MEASURE_KEY

SomeSettings = TypeVar("SomeSettings", bound=BaseSettings)


class _StoreOneFile(argparse.Action):
    """Refuses a second file, which would silently replace the first."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        flags: argparse.Namespace,
        value: object,
        flag: str | None = None,
    ) -> None:
        if getattr(flags, self.dest) not in (None, value):
            parser.error(f"{flag} takes one file, and was given two")
        setattr(flags, self.dest, value)


def add_flags(parser: argparse.ArgumentParser, settings: type[BaseSettings]) -> None:
    """Add a flag or a positional argument to the parser for each field of the settings."""
    for name, field in settings.model_fields.items():
        name = field.alias or name
        flag = _name_flag(name)
        meaning = field.description or ""
        if POSITIONAL in field.metadata:
            how_many = "+" if field.is_required() else "*"
            parser.add_argument(name, nargs=how_many, metavar=field.title, help=meaning)
            continue
        if field.annotation is bool:
            parser.add_argument(flag, dest=name, action="store_true", default=None, help=meaning)
            continue
        if field.is_required():
            meaning += " (required)"
        elif field.default:
            meaning += f" (default: {field.default})"
        action: str | type[argparse.Action] = "store"
        if get_origin(field.annotation) is list:
            action = "append"
        elif field.title == "FILE":
            action = _StoreOneFile
        parser.add_argument(flag, dest=name, action=action, metavar=field.title, help=meaning)


def describe_variables(settings: type[BaseSettings]) -> str:
    """Return the sentence for --help that says that each flag is also an environment variable."""
    name = next(iter(settings.model_fields))
    return (
        f"Each flag is also a variable, such as {_name_variable(name)} for {_name_flag(name)}. The flag wins."
    )


def read_settings(settings: type[SomeSettings], flags: dict[str, object]) -> SomeSettings:
    """Build the settings from the flags and the environment. Raise SetupError for the first bad one."""
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        return settings(**given)  # type: ignore[arg-type]
    except SettingsError as error:
        raise SetupError(str(error)) from None
    except ValidationError as invalid:
        # Only the cause is shown: the value may hold a secret.
        problem = invalid.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "int_parsing":
            cause = "expected a whole number, in digits only"
        if problem["type"] == "float_parsing":
            cause = "expected a number, such as 2.5"
        if not problem["loc"]:
            raise SetupError(cause) from None
        name = str(problem["loc"][0])
        field = settings.model_fields.get(name)
        flag = field.title if field and POSITIONAL in field.metadata else _name_flag(name)
        if problem["type"] == "missing":
            raise SetupError(f"{flag} is required") from None
        source = flag if name in given else _name_variable(name)
        raise SetupError(f"{source}: {cause}") from None


def describe_unknown_variables(all_settings: Iterable[type[BaseSettings]]) -> Iterator[str]:
    """Yield a warning for each UGW_ variable that no command knows, with the nearest known name."""
    fields = (item for settings in all_settings for item in settings.model_fields.items())
    known = {_name_variable(field.alias or name) for name, field in fields} | {
        MEASURE_KEY,
        ADMIN_KEY,
        DASHBOARD_KEY,
    }
    for name in sorted(os.environ):
        if name.upper().startswith("UGW_") and name.upper() not in known:
            guess = "".join(f"; did you mean {one}?" for one in get_close_matches(name, known, n=1))
            yield f"{ascii(name)[1:-1]} is not a setting, and is ignored{guess}"


def _name_variable(field_name: str) -> str:
    """Return a field's environment variable, such as UGW_DRY_RUN."""
    return "UGW_" + field_name.removeprefix("ugw_").upper()


def _name_flag(field_name: str) -> str:
    """Return a field's flag, such as --dry-run."""
    return "--" + field_name.removeprefix("ugw_").removeprefix("dashboard_").replace("_", "-")
