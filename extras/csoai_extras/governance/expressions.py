"""Compile and evaluate CEL. This is the only module that uses the CEL library."""

import posixpath
import re
from functools import lru_cache
from typing import Any

from csoai_extras import require_extra

with require_extra("governance"):
    import cel_expr_python.cel as cel
    import cel_expr_python.ext.ext_strings as ext_strings

MAX_LENGTH = 20_000

# Each `args` in the text, with the argument that it selects: `args.name` or `args["name"]`, but not `args.size()`.
# One inside a string or a comment is counted too. That can only add names, or make the answer unknown.
_ARGS = re.compile(r"""\bargs\b(?=\.(\w+)\b(?!\s*(?:\(|//))|\["([\w -]+)"\]|\['([\w -]+)'\]|)""", re.ASCII)
_COMPILE_ERROR = re.compile(r"<input>:\d+:\d+: (.*)")


def within(path: str, folder: str) -> bool:
    """Whether a path is the folder or lies in it. A doubtful path is an error, so that `!within(...)` denies too."""
    path, folder = _resolve(path), _resolve(folder)
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _resolve(path: str) -> str:
    if not path.startswith("/") or "\\" in path:  # Some tools take a backslash for a separator, and some do not.
        raise ValueError("within() takes absolute paths without backslashes")
    return posixpath.normpath("/" + path.lstrip("/"))


_WITHIN = cel.Overload("within", return_type=cel.Type.BOOL, parameters=[cel.Type.STRING] * 2, impl=within)
# Arguments are dynamic: with declared types, `true` would pass as an int, and `double < 100` would not compile.
_ENVIRONMENT = cel.NewEnv(
    variables={"args": cel.Type.Map(cel.Type.STRING, cel.Type.DYN), "run.tools": cel.Type.List(cel.Type.STRING)},
    functions=[cel.FunctionDecl("within", [_WITHIN])],
    extensions=[ext_strings.ExtStrings()],
)


class Expression:
    """A compiled expression. Threads may share it."""

    __slots__ = ("_program", "arguments", "reads_run_tools", "text")

    def __init__(self, text: str) -> None:
        """Raises ValueError, with CEL's own message, if the text does not compile."""
        if len(text) > MAX_LENGTH:
            raise ValueError(f"it is longer than the limit of {MAX_LENGTH:,} characters")
        try:
            self._program = _ENVIRONMENT.compile(text)
        except RuntimeError as error:
            found = _COMPILE_ERROR.search(str(error))
            raise ValueError((found[1] if found else str(error)).replace(" (in container '')", "")) from None
        self.text = text
        names = frozenset("".join(groups) for groups in _ARGS.findall(text))
        self.arguments = None if "" in names else names
        """At least the top-level arguments that it reads, or None if it may read any."""
        self.reads_run_tools = "run" in text and "tools" in text

    def evaluate(self, variables: dict[str, Any]) -> object:
        """The value, for variables in which `values.flaw` found nothing.

        An error gives text or None, so compare the result with `is`. That text can quote an argument: never show it.
        """
        try:
            return self._program.eval(None, variables).value()
        except Exception:  # Such as passing CEL's limit of 10,000 iterations.
            return None


compile_expression = lru_cache(maxsize=8192)(Expression)
