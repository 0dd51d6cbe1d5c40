import json
from pathlib import Path

import pytest

from tests.support.wire import shape, shapes_file
from usage_gateway.shapes.format import InvalidShapes, format_shapes, parse_shapes

URL = "http://llm.test:4000"
VERSION = "x-litellm-version"
GOOD = shape(URL)
NO_CACHE = GOOD | {
    "cache_creation": "unseen",
    "cache_read": "unseen",
    "evidence": [{"probe": "cold", "prompt_tokens": 9, "usage": {"input_tokens": 9}}],
}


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
        (b'{"version": 3, "shapes": []}', "version is 3"),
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
        (shapes_file([NO_CACHE | {"evidence": GOOD["evidence"][1:]}]), "no cache"),
        (shapes_file([GOOD | {"traits": {"modle": "m"}}]), "traits.modle"),
        (shapes_file([GOOD | {"traits": {"model": "m"}}, shape(URL, creation="excluded")]), "both cover"),
        (shapes_file([GOOD, shape(URL, creation="excluded", headers={VERSION: "1"})]), "both cover"),
    ],
)
def test_a_bad_file_is_refused_in_one_line(text, cause):
    with pytest.raises(InvalidShapes, match=cause) as refusal:
        parse_shapes(text)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("new", [NO_CACHE, GOOD | {"traits": {"model": "m"}}])
def test_what_version_1_cannot_say_is_written_as_version_2(new):
    written = format_shapes(parse_shapes(shapes_file([new])))
    assert json.loads(written) == {"version": 2, "shapes": [new]}


def test_traits_tell_two_shapes_with_the_same_pins_apart():
    shapes = [GOOD | {"traits": {"id_form": "msg_"}}, shape(URL, read="folded", traits={"id_form": "resp_"})]
    assert len(parse_shapes(shapes_file(shapes))) == 2


def test_a_shapes_id_names_its_measurement_however_the_file_is_saved():
    def find_id(fields):
        return parse_shapes(shapes_file([fields]))[0].id

    first = shape(URL, headers={"b": "1", "a": "2"}, traits={"usage_keys": ["b", "a"]})
    first["measured_at"] = "2027-01-01T00:00:00Z"
    same = [
        json.loads(json.dumps(first, sort_keys=True)),
        first | {"traits": {"usage_keys": ["a", "b"], "model": None}, "evidence": first["evidence"][::-1]},
        first | {"measured_at": "2027-01-01 01:00:00+01:00", "note": "mine", "extra_keys": ["x"]},
    ]
    others = [{"measured_at": "2027-01-02"}, {"headers": {"a": "2"}}, {"traits": None}, {"model": "b"}]
    assert {*map(find_id, same)} == {find_id(first)}
    assert len({find_id(first | other) for other in [{}, *others]}) == 5
