"""What an auditor relies on in the layout of the core."""

import ast
import json
import re
import sys
from pathlib import Path

import csoai_min
from tests.support.evidence import ROOT

SOURCE = Path(csoai_min.__file__).read_text(encoding="utf-8")
TREE = ast.parse(SOURCE)
BOUNDARY = SOURCE[: SOURCE.index("# ======== Part 2")].count("\n")
PART_1 = [node for node in TREE.body if node.lineno <= BOUNDARY]
PART_2 = [node for node in TREE.body if node.lineno > BOUNDARY]


def inside(statements, kind):
    return [node for statement in statements for node in ast.walk(statement) if isinstance(node, kind)]


def defined(statements):
    assigned = [target.id for node in statements if isinstance(node, ast.Assign) for target in node.targets]
    return {*assigned, *(node.name for node in statements if hasattr(node, "name"))}


def called(statements):
    return {ast.unparse(call.func) for call in inside(statements, ast.Call)}


def imported():
    names = [alias.name for node in inside([TREE], ast.Import) for alias in node.names]
    return {name.partition(".")[0] for name in names + [node.module for node in inside([TREE], ast.ImportFrom)]}


def test_the_verdicts_use_nothing_from_below_and_open_nothing():
    assert {"process_map", "find_evidence", "main"} <= defined(PART_2)
    assert {name.id for name in inside(PART_1, ast.Name)} & (defined(PART_2) | {"open", "print", "threading"}) == set()
    assert {name for name in called(PART_1) if name.startswith("os.")} <= {"os.path.basename", "os.path.splitext"}


def test_nothing_below_makes_a_verdict():
    makers = {"Result", "Refusal", "Event"}
    assert makers <= called(PART_1)
    assert {name for name in called(PART_2) if name in makers or name.endswith(("._replace", "._make"))} == set()


def test_the_core_imports_only_the_standard_library_and_pynacl():
    assert imported() - sys.stdlib_module_names == {"nacl"}
    assert imported() & {"pickle", "socket", "subprocess", "ctypes"} == set()


def test_the_core_uses_only_what_the_standard_library_documents():
    attributes = {ast.unparse(node) for node in inside([TREE], ast.Attribute)}
    assert {name for name in attributes if re.match(r"\w+\._", name) and name.split(".")[0] in imported()} == set()
    assert {re.split(r"\W", name)[1] for name in attributes if name.startswith("json.")} <= set(json.__all__)
    assert "os.fork" not in attributes


def test_all_lists_the_public_names_and_the_docs_describe_each():
    annotated = {node.target.id for node in TREE.body if isinstance(node, ast.AnnAssign)}
    assert sorted(csoai_min.__all__) == sorted(name for name in defined(TREE.body) | annotated if name[0] != "_")
    docs = "".join((ROOT / "docs" / page).read_text(encoding="utf-8") for page in ("verify.md", "auditing.md"))
    assert [name for name in csoai_min.__all__ if not re.search(rf"`{name}\b", docs)] == []


def test_the_extras_use_only_public_names():
    used = set()
    for path in (ROOT / "extras").rglob("*.py"):
        tree = [ast.parse(path.read_bytes())]
        used |= {a.name for node in inside(tree, ast.ImportFrom) if node.module == "csoai_min" for a in node.names}
        used |= {node.attr for node in inside(tree, ast.Attribute) if getattr(node.value, "id", "") == "csoai_min"}
    assert set() < used <= {*csoai_min.__all__, "__version__"}
