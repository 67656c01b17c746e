"""The vocabulary of SKILL.md.

The first half lists what is understood: only that can grant, or be skipped as harmless. The second half finds
restrictions in free text. It is a net under the first, and can only narrow a grant.
"""

import re
from difflib import get_close_matches

MAX_NAME_WORDS = 4


def _any_of(words: str) -> str:
    """A pattern for any of the space-separated alternatives. In one of them, `_` stands for a space."""
    return "(?:" + "|".join(words.split()).replace("_", " ") + ")"


def _finder(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\W_]){pattern}(?![^\W_])", re.IGNORECASE)


def key_words(key: str) -> str:
    """A YAML key as lower-case words, however they were joined, and without the `x-` of an extension."""
    key = key.removeprefix("x-")
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key))).lower()


# What is understood

_ALLOWED = _any_of("allowed permitted granted approved authori[sz]ed enabled available")
_TOOLS = _any_of("tools? capability capabilities actions skills permissions operations functions")
_DECLARES = re.compile(
    rf"(?:(?:the|my|our|your|agent|agent's) ){{0,2}}(?:{_ALLOWED} )?{_TOOLS}(?: (?:and|&) {_TOOLS})?(?: {_ALLOWED})?"
    rf"|{_ALLOWED}|allow ?list|(?:what )?(?:(?:the|this) agent|you|i) (?:may|can) (?:do|use|call)"
)
_DESCRIBES = re.compile(
    _any_of("about overview description purpose summary introduction usage how_to_use examples? workflow steps")
)
_DECORATION = re.compile(r"^\d[\d.]*\)? |\*\*|[`:✅✔☑🛠🔧🧰\ufe0f]")
_METADATA = frozenset(
    """
    about agent api apis approved argument at author authored authors axis baseline by category changed changelog
    classification comment comments compatibility compliance contact control controls copyright created date
    department description display doc docs documentation domain email example examples file format framework hint
    homepage icon id industry journey keywords kind label labels lang language last level licence license link links
    maintainer maintainers meta metadata model modified name nist normalisation normalization note notes on org
    organisation organization owner owners priority product project published purpose ref reference references related
    repo repository review reviewed reviewer reviewers revision risk schema see also service skill slug source spec
    stage status stream summary tag tags team ticket title type updated url value vendor version
    """.split()  # noqa: SIM905
)
_LABELS = frozenset(("condition", "conditions", "constraints", "restrictions", "limits", "requirements"))
_NAME = re.compile(r"[\w\u0300-\u1cff]+(?:[.:/@-]{1,2}[\w\u0300-\u1cff]+)*")  # The range adds combining marks to \w.
LISTS_TOOLS = _finder(_TOOLS)
NAMES_AGENT = _finder("(?<!the )" + _any_of("agent assistant bot skill"))
SAYS_ALLOWED = _finder(rf"(?:{_ALLOWED}|capability|capabilities|permissions|allow ?list|may|can)")


def _heading_words(heading: str) -> str:
    return " ".join(_DECORATION.sub(" ", heading).replace("_", " ").lower().split())


def declares_capabilities(heading: str) -> bool:
    """Whether the whole heading says that what follows is allowed, and says nothing more."""
    return _DECLARES.fullmatch(_heading_words(heading)) is not None


def describes(heading: str) -> bool:
    """Whether a capability can be listed under this heading without being restricted."""
    return declares_capabilities(heading) or _DESCRIBES.fullmatch(_heading_words(heading)) is not None


def is_metadata(key: str) -> bool:
    """Whether a frontmatter key only describes the file."""
    words = key_words(key).split()
    return bool(words) and (words[1:] == ["api"] or _METADATA.issuperset(words))


def is_identifier(text: str) -> bool:
    return _NAME.fullmatch(text) is not None and text.isprintable()


def is_name(text: str) -> bool:
    """Whether text is a capability's name and nothing more: an identifier, or a few plain words."""
    if is_identifier(text):
        return not (
            FORBIDS.fullmatch(text) or text.lower() in _LABELS or (text.istitle() and SETS_ASIDE.fullmatch(text))
        )
    words = text.split(" ")
    return (
        len(words) <= MAX_NAME_WORDS
        and all(map(is_identifier, words))
        and not (restricts(text) or _REFERS.search(text))
    )


# What restricts

_NEGATIVE = _any_of(
    r"""no not never none nothing neither nor cannot \w{2,6}n['’]t dont avoid forbidden prohibited banned barred denied
    disallowed blocked disabled excluded revoked removed withdrawn retired suspended deprecated obsolete unavailable
    unauthori[sz]ed unsupported off[-\s]limits out[-\s]of[-\s]scope (?:deny|block|black)-?list(?:ed)?"""
)
_LIMITING = _any_of(
    r"""(?<!read[-\s])only if when whenever unless until while provided except without before after once
    must(?!\s(?:not|never)\b) requires? required requiring needs? approvals? confirm\w* consent permission sign-?off
    subject_to up_to at_most under over less_than more_than exceed\w* within during max maximum limits? limited capped
    restricted conditional"""
)
# A word joined to others, as in `no_reply` or `if-match`, is part of a name.
FORBIDS = re.compile(rf"(?<![\w-])_*{_NEGATIVE}_*(?![\w-])|[❌🚫⛔✗✘]|~~", re.IGNORECASE)
LIMITS = re.compile(rf"(?<![\w-])_*{_LIMITING}_*(?![\w-])|[≤≥$€£]|[<>]=? ?\d|\d ?(?:EUR|USD|GBP|%)", re.IGNORECASE)
# As a title or a label, these too say that what follows is not in force.
SETS_ASIDE = _finder(
    _any_of("deny forbid exclude disallow planned proposed future todo draft examples? old legacy inactive dangerous")
)
_CONSTRAINTS = _finder(_any_of("constraints? restrictions? limits? limitations? requirements? prerequisites?"))
_REFERS = _finder(_any_of("it its this these those they them their above below following both each"))
_CALLS = rf"(?:{_TOOLS}|calls?|action)"
COVERS_ALL = _finder(
    rf"(?:(?:all|every|each|any|no) (?!of these|of the f)(?:\w+ ){{0,3}}{_CALLS}|the above|{_CALLS} (?:\w+ )?above)"
)
POINTS = _finder(
    rf"(?:(?:these|those|following) (?:\w+ )?{_CALLS}|{_CALLS} (?:\w+ )?(?:below|here)|of these|^\**conditions?(?=\**:)"
    r"|^(?:these|they|all|everything|the following) (?:is|are|needs?|requires?|must|may))"
)
BINDS = re.compile(r"[*_]*(?:(?:use )?only|requires?)\b", re.IGNORECASE)
_CLOSES = _finder(
    r"(?:(?:any|every|no)thing else|(?:all|any|every|no) others?|unlisted|not (?:explicitly )?(?:listed|named|granted)"
    r"|not (?:on|in) (?:this|the) list)"
)
ONLY_THESE = _finder(rf"(?:must )?only(?= (?:(?:use|call|the) ){{0,2}}(?:these|following|listed|(?:\S+ )?{_TOOLS}))")
OPENS_CLAUSE = _finder(
    _any_of("if when unless while provided that after before for on in with by during only requires? needs?")
    + r"[:*_]*$|\b(?:limited|restricted|subject) to"
)
ALTERNATIVE = _finder(r"use \S{1,100} instead(?! of)")
_FILLER = re.compile(
    rf"{_ALLOWED}|{_CALLS}|"
    + _any_of(
        """do must may should be is are has have been used? run the agent you it this these they all any every of
        above below following listed here file skill policy ever at currently for now longer yet everything"""
    )
)


def restricts(text: str) -> bool:
    return bool(FORBIDS.search(text) or LIMITS.search(text))


def spells_conditions(label: str) -> bool:
    """Whether a key or heading holds the word "conditions", however it is misspelt."""
    words = key_words(label[:200])
    return "condition" in words or bool(get_close_matches("conditions", words.split(), n=1, cutoff=0.8))


def names_conditions(label: str) -> bool:
    """Whether what a heading or sentence introduces is conditions, and not capabilities."""
    if re.search(rf"(?i)\b(?:conditional|off.limits|{_ALLOWED}\b)", label):  # These introduce capabilities.
        return False
    short = len(label.split()) <= MAX_NAME_WORDS and _CONSTRAINTS.search(label)
    return bool(short or spells_conditions(label) or (COVERS_ALL.search(label) and LIMITS.search(label)))


def _forbidden_words(text: str) -> list[str] | None:
    """What a prohibition says beyond "do not use". None if the text is no prohibition."""
    rest, found = FORBIDS.subn(" ", text)
    return [word for word in _NAME.findall(rest.lower()) if not _FILLER.fullmatch(word)] if found else None


def only_forbids(text: str) -> bool:
    """Whether text is a flat "no", which no assertion could meet."""
    return _forbidden_words(text) == []


def forbids_one(text: str) -> bool:
    """Whether text forbids one thing by its name, as "Do not use wipe." does."""
    rest = ALTERNATIVE.sub("", text)
    if _REFERS.search(rest) or LIMITS.search(rest) or not re.search(r"(?i)\b(?:use|call|run|is|be)\b(?! for)", rest):
        return False
    return len(_forbidden_words(rest) or ()) == 1


def closes_list(sentence: str) -> bool:
    """Whether a sentence only repeats the default, as "Nothing else is allowed." does."""
    return bool(_CLOSES.search(sentence)) and not re.search(r"[,;.] | and | but ", sentence)


def only_refers(sentence: str) -> bool:
    """Whether a sentence only points elsewhere, as "See the runbook." does."""
    return sentence.startswith("See ") and not (restricts(sentence) or spells_conditions(sentence))


def continues(sentence: str) -> bool:
    """Whether a sentence goes on about the subject of the one before it."""
    return not _CLOSES.search(sentence) and bool(
        _REFERS.search(sentence) or BINDS.match(sentence) or only_forbids(sentence)
    )


def may_lead_in(text: str) -> bool:
    """Whether text that stands before a list ends by introducing it."""
    return not text.endswith(".") or re.search(r"(?i)\b(?:following|below|these)\b", text[-200:]) is not None


def is_label(text: str) -> bool:
    """Whether text stands over what follows as a restricting heading would, as "**Forbidden**" does."""
    short = len(text.split()) <= MAX_NAME_WORDS and not text.endswith(".")
    return bool(FORBIDS.search(text)) if short and not text.endswith(":") else text.endswith(":") and restricts(text)


def is_plain_title(title: str) -> bool:
    """A title is free text, so all we can ask is that it does not restrict or set aside what is under it."""
    rest = re.sub(r"(?i)\bexample\b", "", title) if NAMES_AGENT.search(title) else title
    return not (restricts(rest) or SETS_ASIDE.search(rest) or names_conditions(rest))


def sets_aside(label: str) -> bool:
    """Whether a title, key or label says that what it heads is not in force."""
    return bool(FORBIDS.search(label) or SETS_ASIDE.search(label))


def is_deny_list(label: str) -> bool:
    """Whether a key, as words, says no more than "these tools are forbidden"."""
    return only_forbids(re.sub(r"\b(?:deny|forbid|exclude|disallow)\b", "no", label))


def opens_with_rule(text: str) -> bool:
    """Whether an entry in a list of names starts as a rule about its neighbours would, and not with a name."""
    text = text.lstrip("*_(~❌🚫⛔✗✘ ")
    starts = FORBIDS.match(text) or LIMITS.match(text) or _REFERS.match(text) or re.match(r"(?i)(all|the|with) ", text)
    starts = starts or SETS_ASIDE.fullmatch(text.rstrip("*_")) or re.search(r"(?i)\b(?:below|following)\b", text)
    return bool(starts or COVERS_ALL.search(text) or names_conditions(text.partition(" ")[0]))
