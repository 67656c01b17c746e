"""Text from evidence stays text. The HTML report is tried in a browser, in test_browser.py."""

import csv
import json
import re
import tempfile
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csoai_extras.report.sides import Pair, side_by_side
from csoai_extras.report.text import json_text, visible
from tests.core.strategies import json_values
from tests.report.example import Agent, Person
from tests.report.readers import Rendered, junit_cases, otlp_records, sarif_results
from tests.report.support import ENDINGS, HOSTILE, hostile_event, rows_of, run, text_of
from tests.support.evidence import event, forge_batch

OUR_TAGS = {"h2", "h3", "p", "ul", "li", "strong", "del", "code", "table", "thead", "tbody", "tr", "th", "td"}


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    """Hostile text in events, earlier events, the names of folders, and a trail."""
    folder = tmp_path_factory.mktemp("hostile")
    agent = Agent(folder / "now/trail", agent=HOSTILE[3], keep_arguments=True)
    for number, text in enumerate(HOSTILE):
        name = f"{number}" + re.sub("[/\0]", "", text)
        forge_batch(folder / "now" / name, [hostile_event(text), hostile_event(text, "PARTIAL")])
        (forge_batch(folder / "now" / f"edited {name}") / "batch.json").write_text("{}")
        forge_batch(folder / "then" / name, [hostile_event(text + "gone")])
        agent.call(text, {text: text})
        agent.call("refund", {"order": text, "amount": 200}, person=Person(text), error=ConnectionError(text))
    agent.sealer.close()
    forge_batch(folder / "now/not UTF-8 \udcff", [event()])
    return [folder / "now", "--since", folder / "then"]


def strings_in(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    return [text for item in value for text in strings_in(item)] if isinstance(value, list) else [str(value)]


@pytest.mark.parametrize("ending", ENDINGS)
def test_no_control_or_direction_code_gets_through(ending, words, capsys):
    text = text_of(*words, ending=ending, status=1).removeprefix("\ufeff").replace("\r\n", "\n")
    if ending in ("sarif", "json"):
        text = " ".join(strings_in(json.loads(text)))
    assert "\\u202egnp.exe" in text
    assert {c for c in text + capsys.readouterr().out if not c.isprintable()} == {"\n"}


def test_markdown_gains_no_markup_link_or_mention(words):
    page = Rendered(text_of(*words, ending="md", status=1))
    assert page.tags <= OUR_TAGS
    assert not re.search("[@#<$`]|evil|tada|cmd", page.prose)
    assert visible(HOSTILE[2]) in page.code


@pytest.mark.parametrize("separator", [",", ";"])
def test_no_cell_starts_a_formula(separator, words):
    lines = text_of(*words, ending="csv", status=1).splitlines()
    cells = [cell for line in lines for row in csv.reader([line], delimiter=separator) for cell in row]
    assert [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@＝"))] == []
    assert "'" + HOSTILE[4] in [row["subject"] for row in rows_of(*words, status=1)]


def test_junit_stays_well_formed_and_attaches_nothing(words):
    cases = junit_cases(*words, status=1)
    assert {visible(text) for text in HOSTILE} <= {case.classname for case in cases}
    assert not any("[[ATTACHMENT|" in (part.text or "") for case in cases for part in case._elem)


def test_a_sarif_message_has_no_placeholder_and_no_link(words):
    messages = [result["message"]["text"] for result in sarif_results(*words, status=1)]
    for message in messages:
        assert not re.search(r"[][{}]", re.sub(r"\\[][\\]|{{|}}", "", message))
    assert any(r"{{0}} {{{{1}}}} \[link\](1) \\\[a\\\\\](2)" in message for message in messages)


def test_otlp_keeps_the_text(words):
    claims = {attributes.get("gen_ai.evaluation.explanation") for _, attributes in otlp_records(*words, status=1)}
    assert {visible(text) for text in HOSTILE} <= claims


@pytest.mark.parametrize("text", ["Zürich\u00a0: 5\u202f%", "東京\u3000駅", "می\u200cخواهم", "👩\u200d💻", "עברית"])
def test_ordinary_text_is_left_alone(text):
    assert visible(text) == text


def test_a_hidden_joiner_in_a_latin_name_is_shown():
    assert visible("\u200dre\u200d\u200dfund") == "\\u200dre\\u200d\\u200dfund"


@given(st.text(st.characters(codec=None, exclude_categories=())))
def test_visible_text_has_nothing_that_acts(text):
    assert all(c.isprintable() or c in "\u200c\u200d" or unicodedata.category(c) == "Zs" for c in visible(text))


@given(json_values())
def test_json_text_keeps_the_value(value):
    assert json.loads(json_text(value)) == value


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(["claim", "limits", "declared", "observed", "method"]), json_values())))
def test_a_signed_event_may_hold_anything_in_any_member(changes):
    batch = forge_batch(tempfile.mkdtemp(dir="."), [event(state="DIVERGENT", **dict(changes), supersedes=changes)])
    for ending in ENDINGS:
        assert run(batch, out=Path(batch, f"report.{ending}")) == 0


def test_sides_show_exact_values_and_what_differs_first():
    declared = {"same": "x", "n": 2**63, "flag": [1], "text": "4", "only": {"a": 1}}
    observed = {"same": "x", "n": 2**63 + 1, "flag": [True], "text": 4}
    assert side_by_side(declared, observed, 1000) == (
        [
            Pair("n", "9223372036854775808", "9223372036854775809", True),
            Pair("flag", "[1]", "[true]", True),
            Pair("text", '"4"', "4", True),
            Pair("same", "x", "x", False),
            Pair("only.a", "1", "", False),
        ],
        0,
    )


def test_a_difference_deep_in_a_long_list_is_not_cut_off():
    pairs, left_out = side_by_side(list(range(5000)), [*range(4999), 0], 400)
    assert pairs[0] == Pair("[4999]", "4999", "0", True)
    assert len(pairs) + left_out == 5000 and left_out > 4900


def test_sides_with_nothing_in_common_stand_as_two_lists():
    pairs, _ = side_by_side({"claim": {"scope": "all"}, "by": "owner"}, {"result": 17}, 1000)
    assert pairs == [Pair("", "claim.scope: all", "result: 17", False), Pair("", "by: owner", "", False)]


def test_a_nested_member_that_one_side_lacks_is_a_difference():
    pairs, _ = side_by_side({"tools": {"read": 1}}, {"tools": {"read": 1, "delete": 1}, "note": "x"}, 1000)
    assert [pair.name for pair in pairs if pair.differs] == ["tools.delete"]
