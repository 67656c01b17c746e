"""The quick form of the check on paths must give the same answers as the plain one."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csoai_extras.roots import Roots

NAMES = ["root", "root-sibling", "sub", "file", "out", "in", "loop", "dangling", "absent", ".", "..", "", "a\0b"]


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    top = tmp_path_factory.mktemp("roots")
    for name in ("root", "root-sibling", "root/sub"):
        (top / name).mkdir()
        (top / name / "file").touch()
        for link, target in {"out": "root-sibling", "in": "root/sub", "dangling": "absent"}.items():
            (top / name / link).symlink_to(top / target)
        (top / name / "loop").symlink_to("loop")
    return top


def test_only_what_lies_inside_is_allowed(top):
    allows = Roots([top / "root"]).for_one_search()
    inside, outside = (
        ["root", "root/sub/file", "root/out/in/file"],
        ["root-sibling", "root/out", "root/out/file", "root/.."],
    )
    assert [allows(f"{top}/{path}") for path in inside + outside] == [True] * 3 + [False] * 4


@settings(max_examples=300)
@given(st.lists(st.lists(st.sampled_from(NAMES), max_size=5), max_size=6), st.booleans())
def test_one_search_agrees_with_resolving_each_path(top, paths, relative):
    roots = Roots([top / "root"])
    allows, start = roots.for_one_search(), os.path.relpath(top) if relative else str(top)
    for names in paths:
        for depth in range(len(names) + 1):
            path = "/".join([start, "root", *names[:depth]])
            assert allows(path) == roots.allows(path)
