"""Where the ledger is, and the settings of the `ledger` commands."""

import os
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Self, TypeAlias
from urllib.parse import parse_qsl, quote, unquote, urlencode

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from .errors import SetupError
from .fields import EnvironmentSettings, strip_quotes

OFF = "off"
POSITIONAL = object()  # marks a list that is given as words after the command, with no flag

# A mistyped URL must not be taken for a file, because a file's name is printed.
_MAY_HOLD_PASSWORD = re.compile(r"://|^\W*postgres\w*:|:.*@|(?:password|pwd)\s*=|\bhost\s*=", re.I | re.S)
_HOST = r"(?:[\w.%-]*|\[[\w:.%]+\])(?::\d{1,5})?"
# This is stricter than libpq, which reads a stray part of a password as a host or a port, and quotes it.
_URL = re.compile(
    r"(?i:postgres(?:ql)?(?:\+\w+)?)://"
    r"(?:(?P<user>[^:/?=]*)(?::(?P<password>[^/?]*))?@)?"
    rf"(?P<place>{_HOST}(?:,{_HOST})*(?:/[^\s/?@:=&;]*)?)"
    r"(?:\?(?P<query>(?:(?:(?:password|options)=[^\s&@]*|\w+=[^\s&@=]*)(?:&|$))*))?"
)
_PLACE_PARAMETERS = ("host", "hostaddr", "port", "dbname", "service", "options")


@dataclass(frozen=True)
class PostgresUrl:
    """A database's URL in two forms: a name that is safe to print, and the secret one to connect with."""

    name: str  # says which database it is, and holds no user or password
    secret: str = field(repr=False)

    def __str__(self) -> str:
        return self.name


Location: TypeAlias = Path | PostgresUrl


def may_hold_password(text: str) -> bool:
    """Return whether the text looks like a database URL or connection string, and so must not be printed."""
    return bool(_MAY_HOLD_PASSWORD.search(text))


def find_state_folder() -> Path:
    """Return the folder for the default ledger and the spools, under $XDG_STATE_HOME or ~/.local/state."""
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not state.is_absolute():  # the XDG specification says to ignore a relative path
        state = Path(os.path.expanduser("~/.local/state"))
    if not state.is_absolute():
        raise SetupError("--ledger: this user has no home folder for the ledger; set XDG_STATE_HOME")
    return state / "usage-gateway"


def _parse_url(text: str) -> PostgresUrl:
    """Return a PostgreSQL URL in two forms: one safe to print, and one to connect with. Raises ValueError."""
    url = _URL.fullmatch(text)
    if not url:
        raise ValueError(
            "expected a file, off, or postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
            " (in a password, write / as %2F, ? as %3F and @ as %40)"
        )
    login = ":".join(_escape(part) for part in url.group("user", "password") if part is not None)
    query = url["query"] or ""
    shown = urlencode([pair for pair in parse_qsl(query) if pair[0] in _PLACE_PARAMETERS], safe="/")
    return PostgresUrl(
        name=f"postgresql://{url['place']}{shown and '?'}{shown}",
        secret=f"postgresql://{login}{login and '@'}{url['place']}{query and '?'}{query}",
    )


def _escape(text: str) -> str:
    """Percent-encode a user or a password, whether or not it was encoded already."""
    return quote(unquote(text, errors="surrogateescape"), safe="", errors="surrogateescape")


def _clean(text: str) -> str:
    """Return --ledger's value without quotes, and "off" in lower case. Raise ValueError for a bad URL."""
    text = strip_quotes(text)
    if may_hold_password(text):
        _parse_url(text)
    return OFF if text.lower() == OFF else text


class LedgerSettings(EnvironmentSettings):
    """The base of each command that uses the ledger."""

    ledger: Annotated[str, AfterValidator(_clean)] | None = Field(
        None,
        title="FILE|URL",
        description="the database of requests: a SQLite file or a postgresql:// URL; `serve` also takes off"
        " (default: usage-gateway/ledger.db under $XDG_STATE_HOME or ~/.local/state)",
        repr=False,
    )

    def locate_ledger(self) -> Location:
        """Return the ledger's absolute path or its PostgreSQL URL. Raise SetupError if the ledger is off."""
        if self.ledger is None:
            return find_state_folder() / "ledger.db"
        if self.ledger == OFF:
            raise SetupError("--ledger is off, and this command needs a file or a postgresql:// URL")
        if may_hold_password(self.ledger):
            return _parse_url(self.ledger)
        return Path(os.path.expanduser(self.ledger)).absolute()


def _read_moment(value: Any) -> datetime:
    """Parse an ISO date or time. One without an offset is in UTC."""
    try:
        moment = datetime.fromisoformat(str(value))
        moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        moment.astimezone(UTC)  # an offset can push the first and the last day off the calendar
    except (ValueError, OverflowError):
        raise ValueError("expected a date such as 2027-01-31, or 2027-01-31T00:00+01:00") from None
    return moment


def _check_file_name(name: str) -> str:
    """Return the name, or raise ValueError if it looks like a database URL."""
    if may_hold_password(name) and not os.path.exists(name):
        raise ValueError("expected a file; a ledger's URL goes after --ledger")
    return name


def _check_is_one(names: list[str]) -> list[str]:
    """Return the names, or raise ValueError unless they are exactly one file."""
    if len(names) != 1 or names == ["-"]:
        raise ValueError("expected one file, to write the backup to; the ledger goes after --ledger")
    return names


Moment = Annotated[datetime, BeforeValidator(_read_moment)]
FileName = Annotated[str, AfterValidator(_check_file_name)]


class BackupSettings(LedgerSettings):
    """Copy a SQLite ledger, also beside a running gateway. `ledger import FILE` restores it."""

    files: Annotated[list[FileName], AfterValidator(_check_is_one), POSITIONAL] = Field(
        title="FILE", description="the one file to write; an earlier backup there is replaced"
    )


class ExportSettings(LedgerSettings):
    """Print the ledger's records as JSON lines, oldest first."""

    since: Moment | None = Field(
        None, title="DATE", description="only requests from this date or time on (UTC)"
    )
    before: Moment | None = Field(
        None, title="DATE", description="only requests before this date or time (UTC)"
    )
    with_measurements: bool = Field(
        False,
        description="also print the measurements, so that reports on an imported copy give the same counts",
    )

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.since and self.before and self.before <= self.since:
            raise ValueError("--before must be later than --since")
        return self


class ImportSettings(LedgerSettings):
    """Add backups, ledgers, spools, exported lines or usage logs, of any release. No record is added twice.
    Exit status: 0, or 1 if some lines were skipped, or 2 if a file or the ledger can't be used."""

    files: Annotated[list[FileName], POSITIONAL] = Field(
        title="FILE", description="a SQLite file, a file of JSON lines, or - for standard input"
    )


class PruneSettings(LedgerSettings):
    """Delete old records for good. To keep a copy, first run `ledger export --before DATE`."""

    before: Moment = Field(title="DATE", description="delete the requests before this date or time (UTC)")
    yes: bool = Field(False, description="accept a date in the future, which deletes every record")

    @model_validator(mode="after")
    def _refuse_future(self) -> Self:
        if self.before > datetime.now(UTC) and not self.yes:
            raise ValueError("--before is in the future, so every record would go; add --yes if you mean it")
        return self
