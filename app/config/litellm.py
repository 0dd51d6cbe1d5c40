"""Reads whose each key is from what LiteLLM's /team/list or /key/list answered."""

import re
from collections.abc import Iterator

import msgspec

from .user_files import list_json_documents

_EXPECTED = "expected the answer of LiteLLM's /team/list, or of /key/list?return_full_object=true"
_NAMELESS_USER = re.compile(r"default_user_id|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class _Member(msgspec.Struct):
    user_id: str | None = None
    user_email: str | None = None


class _KeyListEntry(msgspec.Struct):
    """A key, or a team or a page with its keys."""

    token: str | None = None  # the key's SHA-256
    team_alias: str | None = None
    team_id: str | None = None
    key_alias: str | None = None
    user_id: str | None = None
    user_email: str | None = None
    members_with_roles: "list[_Member] | dict[str, object] | None" = None  # LiteLLM's default is {}
    keys: "list[_KeyListEntry | str] | None" = None
    total_count: int | None = None


def is_key_list(text: str) -> bool:
    """Return whether a file's text is JSON and not CSV, which may also begin with a title in brackets."""
    return bool(re.match(r'\s*(\{|\[\s*([\[\]{"]|$))', text))


def list_owners(text: str) -> Iterator[tuple[str, str, str | None]]:
    """Yield each key's hash, tenant and user. The tenant is its team, or else its alias or its user."""
    entries = _read_entries(text)
    tokens = set()
    emails = dict(_list_emails(entries))
    # /key/list leaves a team's name out, so the file may have /team/list too.
    aliases = {one.team_id: one.team_alias for one in entries if one.team_id and one.team_alias}
    for entry in entries:
        for key in [entry] if entry.keys is None else entry.keys:
            if isinstance(key, str):
                raise ValueError("it lists only hashes; ask /key/list with return_full_object=true")
            if not key.token:
                raise ValueError(_EXPECTED)
            tokens.add(key.token)
            team = _pick_name(aliases.get(key.team_id or ""), key.team_alias, key.team_id)
            if tenant := _pick_name(team, key.key_alias, key.user_id):
                yield key.token, tenant, _choose_user_name(key, emails)
    if len(tokens) < (total := max((one.total_count or 0 for one in entries), default=0)):
        raise ValueError(f"it has {len(tokens):,} of LiteLLM's {total:,} keys; append the other pages to it")


def _list_emails(entries: list[_KeyListEntry]) -> Iterator[tuple[str, str]]:
    """Yield the id and the email address of each user who has both."""
    for entry in entries:
        members = entry.members_with_roles if isinstance(entry.members_with_roles, list) else []
        keys = [key for key in entry.keys or [entry] if isinstance(key, _KeyListEntry)]
        users: list[_Member | _KeyListEntry] = [*members, *keys]
        yield from ((one.user_id, one.user_email) for one in users if one.user_id and one.user_email)


def _choose_user_name(key: _KeyListEntry, emails: dict[str, str]) -> str | None:
    """Return the name by which people are most likely to know a key's user."""
    user_id = key.user_id or ""
    chosen_id = None if _NAMELESS_USER.fullmatch(user_id) else user_id
    return _pick_name(key.user_email, emails.get(user_id), chosen_id, key.key_alias, user_id)


def _pick_name(*names: str | None) -> str | None:
    """Return the first name that is not blank, without the spaces around it."""
    return next((name.strip() for name in names if name and name.strip()), None)


def _read_entries(text: str) -> list[_KeyListEntry]:
    """Parse the JSON answers in a file. Raise ValueError if they are not LiteLLM's lists of keys."""
    try:
        return msgspec.convert([*list_json_documents(text)], list[_KeyListEntry], strict=False)
    except msgspec.ValidationError:
        raise ValueError(_EXPECTED) from None
