"""The --tenants files, which say whose each key is. Each is a CSV file, or LiteLLM's list of keys."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

from .fields import KEY_HASH_LENGTH
from .litellm import is_key_list, list_owners
from .user_cells import is_local_day, parse_moment, read_local_days
from .user_files import read_user_file
from .user_tables import describe_unknown_columns, read_columns

# A whole SHA-256, as LiteLLM lists its keys, begins with the record's hash.
_HASH = re.compile(r"[0-9a-f]{12}|[0-9a-f]{64}")
_NUMBER = re.compile(r"[\d.,' ]{1,20}(e[+-]?\d{1,12})?")
_ALWAYS = datetime.min.replace(tzinfo=UTC)


class Owner(NamedTuple):
    """Whose a key is, from `since` until the key's next owner."""

    since: datetime
    tenant: str
    user: str | None


_Line: TypeAlias = tuple[str, str, Owner]  # its place in the file, the hash as it is written, and the owner


@dataclass
class KeyOwners:
    """All that the --tenants files say."""

    by_key: dict[str, list[Owner]] = field(default_factory=dict)  # each key's owners, the latest first
    notices: list[str] = field(default_factory=list)

    def find(self, key_hash: str | None, moment: datetime) -> Owner | None:
        """Return whose a key was at that moment, or None if no file says."""
        for owner in self.by_key.get(key_hash or "", ()):
            if owner.since <= moment:
                return owner
        return None

    def take_over(self, key_hash: str, owner: Owner) -> None:
        """Give a key to `owner` from its `since` on. An owner with no user keeps the key's known user."""
        known = self.by_key.get(key_hash, [])
        if known and not owner.user:
            owner = owner._replace(user=(self.find(key_hash, owner.since) or known[-1]).user)
        self.by_key[key_hash] = [owner, *(one for one in known if one.since < owner.since)]


def read_tenants(paths: Sequence[Path], zone: tzinfo = UTC) -> KeyOwners:
    """Read the files in order, so that a later one wins. A day in `since` begins in `zone`."""
    owners = KeyOwners()
    for path in paths:
        by_start, unknown_columns = read_user_file("--tenants", path, partial(_parse, zone))
        for (key_hash, _), owner in sorted(by_start.items()):
            owners.take_over(key_hash, owner)
        owners.notices += describe_unknown_columns("--tenants", path, unknown_columns)
    return owners


def may_be_rounded(key_hash: str) -> bool:
    """Return whether a spreadsheet may have made this hash, as it saves 123456789e03 as 123456789000."""
    return key_hash.isdigit() and key_hash.endswith("00")


def _parse(zone: tzinfo, text: str) -> tuple[dict[tuple[str, datetime], Owner], list[str]]:
    """Return a file's owners by their key's hash and their start, and the columns that were not read."""
    if is_key_list(text):
        lines = [
            (f"the key of {tenant!r:.40}", token, Owner(_ALWAYS, tenant, user))
            for token, tenant, user in list_owners(text)
        ]
        if not lines:
            raise ValueError("it lists no key that has a team, an alias or a user")
        unknown_columns = []
    else:
        table = read_columns(text, ("key_hash", "tenant"), optional=("user", "since"))
        lines = [*_read_lines([*table.rows], zone)]
        unknown_columns = table.unknown_columns
    owners: dict[tuple[str, datetime], Owner] = {}
    for place, cell, owner in lines:
        # People keep a hash from being read as a number with a leading apostrophe, or as ="…".
        whole_hash = cell.lower().strip("'=\"")
        if not _HASH.fullmatch(whole_hash):
            raise ValueError(f"{place}: {_explain_bad_hash(whole_hash)}")
        key_hash = whole_hash[:KEY_HASH_LENGTH]
        earlier = owners.setdefault((key_hash, owner.since), owner)
        if earlier.tenant != owner.tenant:
            raise ValueError(
                f"{place}: an earlier line gives {key_hash} to another tenant;"
                " if the key moved, give the day in a column named since"
            )
        if earlier.user != owner.user:  # several people share the key, so it goes by its hash
            owners[key_hash, owner.since] = owner._replace(user=None)
    return owners, unknown_columns


def _read_lines(rows: list[tuple[int, list[str]]], zone: tzinfo) -> Iterator[_Line]:
    """Yield the place, key hash and owner of each CSV row. Raise ValueError for a bad `since`."""
    starts = {since: parse_moment(since, zone) for _, (*_, since) in rows if since}
    # A cell that is no date at all is left out, so that the error names its line and not a good one.
    starts |= read_local_days([since for since in starts if not starts[since] and is_local_day(since)], zone)
    for line, (key_hash, tenant, user, since) in rows:
        start = starts.get(since, _ALWAYS)
        if not start:
            raise ValueError(
                f"line {line}: since is {since!r:.40}, which is no date or can be read in two ways;"
                " write it with the year first, such as 2026-12-16"
            )
        yield f"line {line}", key_hash, Owner(start, tenant, user or None)


def _explain_bad_hash(text: str) -> str:
    """Return the error message for a cell that is no key hash. Only a number is quoted in it."""
    if _NUMBER.fullmatch(text):
        return (
            f"{text.upper()} is not a key hash of {KEY_HASH_LENGTH} hex digits, and a spreadsheet may have"
            " made a number of it; format the column as text and enter the hash again"
        )
    # The cell is not shown, since it may hold the key itself.
    return f"the key_hash is not {KEY_HASH_LENGTH} hex digits; `report --by key` lists the hashes"
