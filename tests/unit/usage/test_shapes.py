import json
from pathlib import Path

import pytest

from tests.support.wire import MODEL, shape, shapes_file
from usage_gateway.usage.catalog import Catalog
from usage_gateway.usage.request import Requested, read_request
from usage_gateway.usage.shapes import InvalidShapes, format_shapes, parse_shapes

URL, ANTHROPIC = "http://llm.test:4000", "https://api.anthropic.com"
VERSION = "x-litellm-version"
GOOD = shape(URL)


def match(shapes, requested=None, mode="json", upstream=URL, **headers):
    catalog = Catalog(upstream, parse_shapes(shapes_file(shapes)))
    return catalog.match(
        requested or Requested(MODEL), mode, {k.replace("_", "-"): v for k, v in headers.items()}.get
    )


def test_a_version_1_file_opens_whole():
    """version-1.json is never edited: every later release must read it."""
    text = Path(__file__).with_name("version-1.json").read_bytes()
    assert json.loads(format_shapes(parse_shapes(text))) == json.loads(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_by_windows_tools(encoding):
    text = json.dumps({"version": 1, "shapes": [GOOD]}, indent=1).replace("\n", "\r\n").encode(encoding)
    assert parse_shapes(text) == parse_shapes(shapes_file([GOOD]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "it is empty"),
        (b"{", "not valid JSON"),
        (b"[]", "expected an object"),
        pytest.param(b"[" * 100_000, "not valid JSON", id="deep"),
        (b'{"version": 2, "shapes": []}', "version is 2"),
        (b'{"version": 1}', "shapes: Field required"),
        (b'{"version": 1, "shapes": [], "shapes": []}', "appears twice"),
        (shapes_file([GOOD | {"heders": {}}]), r"shapes\[0\].heders"),
        (shapes_file([GOOD | {"thinking": "false"}]), "thinking"),
        (shapes_file([GOOD | {"cache_read": "unseen"}]), "cache_read"),
        (shapes_file([GOOD | {"upstream": "llm.test"}]), "http://"),
        (shapes_file([GOOD | {"evidence": []}]), "evidence"),
        (shapes_file([GOOD | {"cache_creation": "excluded"}]), "'cold' sums to 38706"),
        (shapes_file([GOOD | {"cache_creation": "unseen"}]), "no cache writes"),
        (shapes_file([GOOD | {"cache_read": "folded"}]), "'warm' does not fit"),
        (shapes_file([GOOD | {"evidence": GOOD["evidence"][:1]}]), "no evidence shows a cache read"),
        (shapes_file([GOOD | {"evidence": GOOD["evidence"][1:]}]), "no evidence shows a cache write"),
        (shapes_file([GOOD, GOOD]), "both cover"),
        (shapes_file([GOOD, shape(URL, creation="excluded", headers={VERSION: "1"})]), "both cover"),
    ],
)
def test_a_bad_file_is_refused_in_one_line(text, cause):
    with pytest.raises(InvalidShapes, match=cause) as refusal:
        parse_shapes(text)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("typed", ["http://LLM.test:4000/", " HTTP://llm.test:4000 "])
def test_the_urls_spelling_does_not_matter(typed):
    assert match([shape(typed)]).treatment == ("folded", "excluded")


@pytest.mark.parametrize(
    "other",
    [
        {"requested": Requested(MODEL.upper())},
        {"requested": Requested(MODEL, thinking=True)},
        {"requested": Requested(None)},
        {"mode": "stream"},
        {"upstream": URL + "/anthropic"},
    ],
)
def test_a_shape_covers_only_what_was_measured(other):
    assert match([GOOD], **other).outcome == "no_shape"


def test_headers_choose_among_a_groups_shapes():
    group = [
        shape(URL, headers={"X-LiteLLM-Version": "1"}),
        shape(URL, creation="excluded", headers={VERSION: "2"}),
    ]
    assert match(group, x_litellm_version="1").treatment.cache_creation == "folded"
    assert match(group, x_litellm_version="2").treatment.cache_creation == "excluded"
    assert match(group, x_litellm_version="3")[:2] == ("upstream_changed", f"{VERSION} is 3, measured as 1")
    assert match(group).outcome == "upstream_changed"


def test_a_layer_that_appears_after_measuring_is_a_change():
    assert match([shape(URL, absent_headers=[VERSION])], x_litellm_version="1").outcome == "upstream_changed"


def test_anthropic_is_built_in_and_the_file_wins_over_it():
    assert match([], Requested(None), upstream=ANTHROPIC).treatment == ("excluded", "excluded")
    pinned = [shape(ANTHROPIC, headers={VERSION: "1"})]
    assert match(pinned, upstream=ANTHROPIC).outcome == "upstream_changed"
    assert match(pinned, Requested(None), upstream=ANTHROPIC).outcome == "no_shape"
    assert match(pinned, Requested("other"), upstream=ANTHROPIC).treatment == ("excluded", "excluded")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b'{"model":"m"}', ("m", False)),
        (b'{"model":"m","thinking":null}', ("m", False)),
        (b'{"model":"m","thinking":{"type":"disabled"}}', ("m", False)),
        (b'{"thinking":{"type":"adaptive"},"messages":[{"model":"x"}],"model":"m"}', ("m", True)),
        (b'{"system":"half \\ud83d an emoji","model":"m"}', ("m", False)),
        (b'{"model":"m","thinking":true}', ("m", True)),
        (b'{"model":7}', (None, False)),
        (b"\x28\xb5\x2f\xfd", (None, False)),
    ],
)
def test_reading_a_request(body, expected):
    assert read_request(body) == expected
