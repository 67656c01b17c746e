import enum
import json
import struct
from collections import OrderedDict

import pytest
import rfc8785
from hypothesis import given, settings

from csoai_min import MAX_DEPTH, Refusal, canonical_json, parse_json
from tests.core.strategies import floats, json_values


@settings(max_examples=500)
@given(json_values() | floats)
def test_canonical_json_agrees_with_rfc8785(value):
    assert canonical_json(value) == rfc8785.dumps(value)


def test_every_power_of_ten_agrees_with_rfc8785():
    numbers = [float(f"{digits}e{power}") for power in range(-30, 30) for digits in ("1", "-1", "1.25", "-9.875")]
    assert canonical_json([*numbers, -0.0]) == rfc8785.dumps([*numbers, -0.0])


def test_rfc8785_vectors(public):
    inputs = sorted((public / "vectors/rfc8785/input").iterdir())
    assert inputs
    for path in inputs:
        assert canonical_json(parse_json(path.read_bytes())) == (path.parents[1] / "output" / path.name).read_bytes()


def test_rfc8785_numbers(public):
    vectors = json.loads((public / "vectors/rfc8785/appendix-b-numbers.json").read_bytes())
    assert vectors
    for vector in vectors:
        [number] = struct.unpack(">d", bytes.fromhex(vector["ieee754"]))
        if vector["json"] is None:
            with pytest.raises(ValueError, match="Out of range"):
                canonical_json(number)
        else:
            assert canonical_json(number).decode() == vector["json"]


def test_integers_keep_their_digits():
    assert canonical_json([2**53 + 1, -(10**30)]) == b"[9007199254740993,-1" + b"0" * 30 + b"]"


def test_subclasses_are_written_as_their_values():
    class Ratio(float):
        def __repr__(self):
            return "Ratio"

    word, level = enum.Enum("Word", {"A": "a"}, type=str).A, enum.IntEnum("Level", "LOW").LOW
    assert canonical_json(OrderedDict(z=word, a=(level, Ratio(0.5)))) == b'{"a":[1,0.5],"z":"a"}'


def looped():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    "value", [float("nan"), [float("-inf")], {1: 2}, {None: 2}, {"a": {1}}, b"x", "\ud800", {"\udc00": 1}, 1j, looped()]
)
def test_what_json_cannot_hold_is_refused(value):
    with pytest.raises(ValueError):
        canonical_json(value)


@pytest.mark.parametrize(
    "text", ['{"a":1,"a":1}', '[{"a":1,"\\u0061":2}]', "NaN", "[-Infinity]", "", "{} {}", b'"\xff"']
)
def test_json_that_reads_two_ways_or_none_is_invalid(text):
    with pytest.raises(Refusal) as raised:
        parse_json(text)
    assert raised.value.verification == "INVALID"


@pytest.mark.parametrize(("opener", "closer"), [("[", "]"), ('{"a":', "}")])
def test_the_nesting_limit_is_exact(opener, closer):
    assert parse_json(opener * MAX_DEPTH + '"[{"' + closer * MAX_DEPTH)
    with pytest.raises(Refusal):
        parse_json((opener * (MAX_DEPTH + 1) + "1" + closer * (MAX_DEPTH + 1)).encode())
    for depth in (MAX_DEPTH + 1, 100_000):
        with pytest.raises(Refusal, match=f"limit of {MAX_DEPTH}") as raised:
            parse_json(opener * depth + "1" + closer * depth)
        assert raised.value.verification == "UNCHECKABLE"


def test_width_is_not_depth():
    assert parse_json(json.dumps([[{}]] * 1000)) == [[{}]] * 1000


def test_an_integer_too_long_for_python_is_unchecked_and_not_accused():
    with pytest.raises(Refusal, match="limit") as raised:
        parse_json("9" * 5000)
    assert raised.value.verification == "UNCHECKABLE"


@pytest.mark.parametrize(("opener", "closer"), [("[", "]"), ('{"a":', "}")])
def test_unclosed_brackets_get_one_answer_on_every_python(opener, closer):
    closed = (opener + '"X"' + closer + ",") * 300
    for depth, verification in ((MAX_DEPTH, "INVALID"), (MAX_DEPTH + 1, "UNCHECKABLE"), (9999, "UNCHECKABLE")):
        with pytest.raises(Refusal) as raised:
            parse_json("[" + closed + opener * (depth - 1))
        assert raised.value.verification == verification


def test_the_place_of_a_fault_is_named():
    for text, place in (("[1,,]", "at column 4"), ("[\n1,,]", "at line 2, column 3")):
        with pytest.raises(Refusal, match=f"^the text is not well-formed JSON {place}: Expecting value"):
            parse_json(text)
