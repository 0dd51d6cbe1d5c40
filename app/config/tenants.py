"""The --tenants file: a CSV that says whose each key is."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from .user_files import read_user_file

HASH_LENGTH = 12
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
    tenants: dict[str, str] = {}
    for line, cell, tenant in _list_pairs(text):
        # People keep a hash from being read as a number with a leading apostrophe, or as ="…".
        key_hash = cell.lower().strip("'=\"")
        if not _HASH.fullmatch(key_hash):
            raise ValueError(f"line {line}: {_explain_bad_hash(key_hash)}")
        if not tenant:
            raise ValueError(f"line {line}: the tenant is empty")
        if tenants.setdefault(key_hash[:HASH_LENGTH], tenant) != tenant:
            raise ValueError(f"line {line}: an earlier line gives {key_hash[:HASH_LENGTH]} to another tenant")
    if not tenants:
        raise ValueError("it has no rows below its header")
    return tenants


def _list_pairs(text: str) -> Iterator[tuple[int, str, str]]:
    """The line, the hash and the tenant of each row below the header."""
    for delimiter in ",;\t|":
        rows = _list_rows(text, delimiter)
        for _, cells in rows:
            header = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
            if "key_hash" in header and "tenant" in header:
                yield from _pick_columns(rows, header)
                return
    raise ValueError("no line names the columns key_hash and tenant")


def _list_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and not (cells[0].startswith("#") and not any(cells[1:])):
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None


def _pick_columns(rows: Iterator[tuple[int, list[str]]], header: list[str]) -> Iterator[tuple[int, str, str]]:
    if header.count("key_hash") > 1 or header.count("tenant") > 1:
        raise ValueError("the header names key_hash or tenant twice")
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise ValueError(f"line {line} has more cells than the header; put quotes around a name")
        named = dict(zip(header, cells, strict=False))
        key_hash, tenant = named.get("key_hash", ""), named.get("tenant", "")
        if "\n" in tenant:
            raise ValueError(f"line {line}: the tenant runs over several lines; is a closing quote missing?")
        if key_hash.lower() != "key_hash":  # files that were joined repeat their header
            yield line, key_hash, tenant


def _explain_bad_hash(text: str) -> str:
    if _NUMBER.fullmatch(text):
        return (
            f"{text.upper()} is not a key hash of {HASH_LENGTH} hex digits, and a spreadsheet may have made"
            " a number of it; format the column as text and enter the hash again"
        )
    # The cell is not shown, since it may hold the key itself.
    return f"the key_hash is not {HASH_LENGTH} hex digits; `report --by key` lists the hashes"
