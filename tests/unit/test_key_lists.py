"""--tenants with what LiteLLM's /key/list and /team/list answer."""

import json

import pytest

from usage_gateway.config.errors import SetupError
from usage_gateway.config.tenants import read_tenants


def key(digit, **fields):
    return {"token": digit * 64, "key_name": "sk-...abcd", "team_id": None, "team_alias": None, **fields}


def page(*keys, total=None):
    return {"keys": keys, "total_count": total or len(keys), "current_page": 1, "total_pages": 1}


A, B = key("a", team_id="t1", key_alias="ci"), key("b", key_alias="Zoë's laptop", user_id="zoe")
TEAMS = [{"team_id": "t1", "team_alias": "search", "keys": [A]}, {"team_id": "t2", "keys": []}]


@pytest.fixture
def read(tmp_path):
    def read(*answers, encoding="utf-8", field="tenant"):
        texts = (one if isinstance(one, str) else json.dumps(one, ensure_ascii=False) for one in answers)
        (tmp_path / "keys").write_text("".join(texts), encoding=encoding)
        owners = read_tenants([tmp_path / "keys"]).by_key
        return {key_hash: getattr(owner, field) for key_hash, [owner] in owners.items()}

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("answers", "tenants"),
    [
        ([TEAMS], {"a": "search"}),
        ([page(A, B, key("c", user_id="max"), key("d"))], {"a": "t1", "b": "Zoë's laptop", "c": "max"}),
        ([page(A, total=2), "\r\n", page(B, total=2), TEAMS], {"a": "search", "b": "Zoë's laptop"}),
        ([[page(A, total=2), page(B, total=2)]], {"a": "t1", "b": "Zoë's laptop"}),
        ([[A | {"team_alias": "ads"}]], {"a": "ads"}),
        (["[Our keys]\nkey_hash,tenant\naaaaaaaaaaaa,csv"], {"a": "csv"}),
    ],
)
def test_a_key_goes_to_its_team_or_else_to_its_alias_or_user(read, answers, tenants, encoding):
    assert read(*answers, encoding=encoding) == {digit * 12: name for digit, name in tenants.items()}


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (page("a" * 64), "only hashes; .* return_full_object=true"),
        (page(A, total=101), "1 of LiteLLM's 101 keys; append the other pages"),
        ({"error": {"message": "Received API Key = sk-secret"}}, "expected the answer of"),
        ({"keys": 5}, "expected the answer of"),
        (page(key("a", token="sk-secret", team_id="t1")), "the key of 't1'"),
        (json.dumps(TEAMS)[:-9], "line 1: it is not valid JSON"),
        ([], "lists no key"),
    ],
)
def test_a_bad_list_is_explained_and_no_key_is_shown(read, answer, cause):
    with pytest.raises(SetupError, match=f"^--tenants .*{cause}") as raised:
        read(answer)
    assert "sk-secret" not in str(raised.value)


UUID = "0b0e9c1a-7d55-4a0e-9c53-5d1f0a6e2b77"


@pytest.mark.parametrize(
    ("fields", "user"),
    [
        ({"user_id": "u1", "user_email": "own@example.com"}, "own@example.com"),
        ({"user_id": "member"}, "member@example.com"),
        ({"user_id": "dev-07", "key_alias": "laptop"}, "dev-07"),
        ({"user_id": UUID, "key_alias": "laptop"}, "laptop"),
        ({"user_id": "default_user_id", "key_alias": "ci"}, "ci"),
        ({"user_id": UUID}, UUID),
        ({}, None),
    ],
)
def test_a_user_gets_the_name_that_people_know(read, fields, user):
    members = [{"user_id": "member", "user_email": "member@example.com", "role": "user"}]
    teams = [
        {"team_id": "t1", "members_with_roles": members, "keys": [key("a", team_id="t1", **fields)]},
        {"team_id": "t2", "members_with_roles": {}, "keys": []},
    ]
    assert read(teams, field="user") == {"a" * 12: user}
