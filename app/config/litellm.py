"""Reads whose each key is from what LiteLLM's /team/list or /key/list answered."""

import re
from collections.abc import Iterator

import msgspec

from .user_files import list_json_documents

_EXPECTED = "expected the answer of LiteLLM's /team/list, or of /key/list?return_full_object=true"


class _Entry(msgspec.Struct):
    """A key, or a team or a page with its keys."""

    token: str | None = None  # the key's SHA-256
    team_alias: str | None = None
    team_id: str | None = None
    key_alias: str | None = None
    user_id: str | None = None
    keys: "list[_Entry | str] | None" = None
    total_count: int | None = None


def is_key_list(text: str) -> bool:
    """A CSV file may begin with a title in brackets."""
    return bool(re.match(r'\s*(\{|\[\s*([\[\]{"]|$))', text))


def list_owners(text: str) -> Iterator[tuple[str, str]]:
    """Each key's hash with its team's name. A key with no team goes by its alias, or by its user."""
    entries, tokens = _read_entries(text), set()
    # /key/list leaves a team's name out, so the file may have /team/list too.
    aliases = {one.team_id: one.team_alias for one in entries if one.team_id and one.team_alias}
    for entry in entries:
        for key in [entry] if entry.keys is None else entry.keys:
            if isinstance(key, str):
                raise ValueError("it lists only hashes; ask /key/list with return_full_object=true")
            if not key.token:
                raise ValueError(_EXPECTED)
            tokens.add(key.token)
            names = (aliases.get(key.team_id or ""), key.team_alias, key.team_id, key.key_alias, key.user_id)
            if owner := next((name.strip() for name in names if name and name.strip()), None):
                yield key.token, owner
    if len(tokens) < (total := max((one.total_count or 0 for one in entries), default=0)):
        raise ValueError(f"it has {len(tokens):,} of LiteLLM's {total:,} keys; append the other pages to it")


def _read_entries(text: str) -> list[_Entry]:
    try:
        return msgspec.convert([*list_json_documents(text)], list[_Entry], strict=False)
    except msgspec.ValidationError:
        raise ValueError(_EXPECTED) from None
