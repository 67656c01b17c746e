"""Every word that has a meaning in SKILL.md. A change here changes what signed bundles mean."""

import re
from typing import Literal

GRANTING_HEADINGS = (
    "capabilities",
    "allowed",
    "allowed actions",
    "allowed tools",
    "permitted",
    "permitted actions",
    "permitted tools",
    "what the agent may do",
)
# This does not say that its list is allowed. So it is prose, and its list grants only once the prose is accepted.
NEUTRAL_HEADING = "tools"
DENYING_HEADINGS = (
    "forbidden",
    "forbidden actions",
    "forbidden tools",
    "deny",
    "denied",
    "denied tools",
    "do not use",
    "not allowed",
    "prohibited",
)
IDENTIFYING_KEYS = ("name", "version", "agent_id", "file_type")

Form = Literal["permitted_tools", "capabilities", "body"]
FORMS: tuple[Form, ...] = ("permitted_tools", "capabilities", "body")
"""The ways to grant. Only the first that a file uses does so."""

_RESERVED = frozenset((*GRANTING_HEADINGS, *DENYING_HEADINGS, "conditions"))
_WORD = r"[\w\u0300-\u1cff*]+"  # The range adds combining marks to \w.
_NAME = re.compile(rf"{_WORD}(?:[.:/@-]{{1,2}}{_WORD})*")
_NOTED = re.compile(r"([^()]*)\(.*\)")


def heading_words(text: str) -> str:
    """A heading in lower case, without bold marks or a colon at its end."""
    text = text.strip(" #").removesuffix(":").removeprefix("**").removesuffix("**").removesuffix(":")
    return " ".join(text.lower().split())


def is_denial(condition: str) -> bool:
    """Whether a condition is no more than the heading of a deny list. No assertion could meet it."""
    return heading_words(condition.removesuffix(".")) in DENYING_HEADINGS


def read_name(text: str, quoted: bool = False, pattern: bool = False) -> str | None:
    """The name that this text is, if it is nothing more. Only a deny list takes a pattern, which holds `*`.

    It may be bold or in backticks. Unless backticks or YAML's quotes mark it as a name, it is a single word, and not
    a word of the grammar: `- Forbidden` reads as a heading for the bullets after it.
    """
    if len(text) > 4 and text.startswith("**") and text.endswith("**"):
        text = text[2:-2]
    if len(text) > 2 and text.startswith("`") and text.endswith("`"):
        text, quoted = text[1:-1], True
    if not text.isprintable() or ("*" in text and not pattern) or (text.lower() in _RESERVED and not quoted):
        return None
    return text if all(_NAME.fullmatch(word) for word in (text.split(" ") if quoted else [text])) else None


def read_noted_name(text: str, pattern: bool = False) -> str | None:
    """The name in `name (note)`."""
    noted = _NOTED.fullmatch(text)
    return read_name(noted[1].rstrip(), pattern=pattern) if noted else None
