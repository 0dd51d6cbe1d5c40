"""The --tenants file, which says whose each key is: a CSV, or LiteLLM's list of keys."""

import re
from pathlib import Path

from .fields import KEY_HASH_LENGTH
from .litellm import is_key_list, list_owners
from .user_files import read_user_file
from .user_tables import read_columns

# A whole SHA-256, as LiteLLM lists its keys, begins with the record's hash.
_HASH = re.compile(r"[0-9a-f]{12}|[0-9a-f]{64}")
_NUMBER = re.compile(r"[\d.,' ]{1,20}(e[+-]?\d{1,12})?")


def read_tenants(path: Path) -> dict[str, str]:
    """The tenant of each key hash."""
    return read_user_file("--tenants", path, _parse)


def may_be_rounded(key_hash: str) -> bool:
    """A spreadsheet reads the hash 123456789e03 as a number and saves 123456789000, which is a hash too."""
    return key_hash.isdigit() and key_hash.endswith("00")


def _parse(text: str) -> dict[str, str]:
    if is_key_list(text):
        rows = [(f"the key of {owner!r:.40}", token, owner) for token, owner in list_owners(text)]
        if not rows:
            raise ValueError("it lists no key that has a team, an alias or a user")
    else:
        columns = read_columns(text, ("key_hash", "tenant"))
        rows = [(f"line {line}", cell, tenant) for line, (cell, tenant) in columns]
    tenants: dict[str, str] = {}
    for place, cell, tenant in rows:
        # People keep a hash from being read as a number with a leading apostrophe, or as ="…".
        key_hash = cell.lower().strip("'=\"")
        if not _HASH.fullmatch(key_hash):
            raise ValueError(f"{place}: {_explain_bad_hash(key_hash)}")
        if tenants.setdefault(short := key_hash[:KEY_HASH_LENGTH], tenant) != tenant:
            raise ValueError(f"{place}: an earlier line gives {short} to another tenant")
    return tenants


def _explain_bad_hash(text: str) -> str:
    if _NUMBER.fullmatch(text):
        return (
            f"{text.upper()} is not a key hash of {KEY_HASH_LENGTH} hex digits, and a spreadsheet may have"
            " made a number of it; format the column as text and enter the hash again"
        )
    # The cell is not shown, since it may hold the key itself.
    return f"the key_hash is not {KEY_HASH_LENGTH} hex digits; `report --by key` lists the hashes"
