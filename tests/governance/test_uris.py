"""Resources, by URI."""

import json
import posixpath
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csoai_extras.governance import Policy, ProposedAction
from tests.governance.support import answer


def resources(entries):
    return Policy(f"schema: csoai-min.policy/1\nresources: {json.dumps(entries)}", file="policy.yaml")


def decide(entries, uri):
    return resources(entries).decide(ProposedAction(uri, kind="resource"))


@pytest.mark.parametrize(
    ("pattern", "uri"),
    [
        *(("file:///docs/*", f"file:///docs/{name}") for name in ("a/b.md", "my%20file", "..a", ".git", "{name}", "é")),
        ("file:///my docs/*", "file:///my%20docs/a"),
        ("file:///my%20docs/*", "file:///my docs/a"),
        ("https://*.example.org/*", "https://a.example.org/b?c=d%2Fe#f"),
        ("db://orders?limit=*", "db://orders?limit=5"),
        ("test://*", "test://template/123/data"),
        ("memo:*", "memo:insights"),
        ("file:///a/../b%2Fc", "file:///a/../b%2Fc"),
        ("*", "anything/../at all"),
    ],
)
def test_an_entry_grants(pattern, uri):
    assert decide({pattern: "allow"}, uri)


@pytest.mark.parametrize(
    ("pattern", "uri"),
    [
        *(
            ("file:///docs/*", f"file:///docs/{name}")
            for name in (
                "../etc", "a/../..", "%2e%2E/etc", ".%2e/etc", "..%2fetc", "%252e%252e/etc", "..\\etc", "..%5cetc",
                ".\t./etc", "a%00", "%c0%ae%c0%ae/etc", "..;/etc", ".. /etc", "/etc", "a?p=../etc", "a%2fb", "a ",
            )
        ),
        ("file:///docs/*", "file:///DOCS/a"),
        ("file:///docs/*.md", "file:///docs/key?.md"),
        ("file:///docs/*.md", "file:///docs/key#.md"),
        ("file:///docs/*.md", "file:///docs/key%3f.md"),
        ("file:///docs/%2A", "file:///docs/a"),
        ("file:///docs/a", "file:///docs/a?b"),
        ("https://*.example.org/*", "https://other.invalid/.example.org/"),
        ("*://*.example.org/*", "https://other.invalid/.example.org/"),
        ("https://example.org*", "https://example.org@other.invalid/"),
    ],
)  # fmt: skip
def test_an_entry_does_not_grant_what_a_server_may_read_as_another_place(pattern, uri):
    assert not decide({pattern: "allow"}, uri)


@pytest.mark.parametrize("effect", ["deny", "ask", {"require": "false"}], ids=str)
@pytest.mark.parametrize("grant", ["*", "file:///docs/*"])
@pytest.mark.parametrize("narrow", ["file:///docs/sé.env", "*/sé.env"])
@pytest.mark.parametrize(
    "name",
    ["sé.env", "s%C3%A9.env", "se\u0301.env", "SÉ.ENV", "sé.env?a", "sé.env#", "sé.env/", "./sé.env", "/sé.env"],
)
def test_a_restriction_cannot_be_dodged_by_another_spelling(effect, grant, narrow, name):
    assert answer(decide({grant: "allow", narrow: effect}, f"file:///docs/{name}")) != "allow"
    assert decide({grant: "allow", narrow: effect}, "file:///docs/other")


def test_a_refusal_says_why_no_pattern_matched():
    assert "`..`" in decide({"file:///docs/*": "allow"}, "file:///docs/../a").reason
    assert decide({"file:///docs/*": "allow"}, "file:///a").reason.endswith('the resource "file:///a"')


FOLDER = resources({"file:///docs/*": "allow", "file:///docs/private/*": "deny"})
PIECES = ["/", "/", ".", "..", "%2e", "%2F", "%25", "2e", "\\", "?", "#", "a", "private", "PRIVATE", "%70rivate", "\t"]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES), max_size=7))
def test_a_granted_uri_stays_in_the_folder_however_a_server_decodes_it(pieces):
    uri = "file:///docs/" + "".join(pieces)
    if FOLDER.could_allow(uri, "resource"):
        path = urlsplit(uri).path
        for read in (path, unquote(path), unquote(unquote(path)), urlsplit(unquote(uri)).path):
            place = posixpath.normpath(read.replace("\\", "/")).lower() + "/"
            assert place.startswith("/docs/") and not place.startswith("/docs/private/")
