"""Decide allow, ask or deny from policy.yaml or SKILL.md. Nothing here does I/O or remembers a call."""

import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timezone
from functools import lru_cache
from hashlib import sha256

from .decision import Decision, Kind, ProposedAction
from .document import POLICY_FILE, SKILL_FILE, Budget, Document, Entry, Rule, Unusable, excerpt
from .judge import Judge
from .names import MAX_NAME, Names
from .uris import NOT_PLAIN, Uris, is_plain

ACCEPTANCE_FILE = "prose-accepted.txt"
_SPARE_JUDGES = 2048  # Kept for names that have no entry of their own.


class Policy:
    """One compiled policy.yaml or SKILL.md. It never changes, so threads may share it."""

    def __init__(self, text: str | Document | None, *, file: str = SKILL_FILE, accept_prose: bool = False) -> None:
        """Compile a file's text. No text makes this raise: an unusable file gives a policy that denies every call."""
        self.document = document = text if isinstance(text, Document) else _read(text, file)
        self.problem = document.problem
        """Why the whole file grants nothing, if that is so whatever the time."""
        if document.prose and accept_prose is not True:
            self.problem = _prose_problem(document)
        self.observe = document.observe
        self.expires = document.expires
        self.has_rule_on_run_tools = any(r.expression.reads_run_tools for e in document.entries for r in e.rules)
        self._refusal = None
        if self.problem:
            clause = document.file if text else "bundle"
            self._refusal = Decision(False, f"{document.file} grants nothing: {self.problem}", (clause,))
        self._entries: dict[Kind, Names | Uris] = {
            "tool": Names(entry for entry in document.entries if entry.kind == "tool"),
            "prompt": Names(entry for entry in document.entries if entry.kind == "prompt"),
            "resource": Uris([entry for entry in document.entries if entry.kind == "resource"]),
        }
        self._remembered = lru_cache(len(document.entries) + _SPARE_JUDGES)(self._new_judge)

    def decide(self, action: ProposedAction, reached: list[Rule | Budget] | None = None) -> Decision:
        """Judge an action. Each rule and budget that is consulted is added to `reached`."""
        if self._refusal is not None:
            return self._refusal
        if self.expires is not None and self.expired(action.at):
            reason = f"{POLICY_FILE} grants nothing: it expired at {format_moment(self.expires)}"
            return Decision(False, reason, (POLICY_FILE,))
        decision = self._judge(action.capability, action.kind).decide(action, reached)
        if self.observe and not decision.allowed:
            reason = f"{decision.reason}. The mode is `observe`, so it runs all the same"
            return replace(decision, allowed=True, reason=reason, needs_approval=False, observed=True)
        return decision

    def expired(self, at: float | None = None) -> bool:
        return self.expires is not None and not (time.time() if at is None else at) <= self.expires

    def could_allow(self, name: str, kind: Kind = "tool") -> bool:
        """Whether a call to this name might be allowed now, given the right arguments, assertion or approval."""
        return not self.problem and not self.expired() and (self.observe or self._judge(name, kind).refusal is None)

    def denies(self, name: str, kind: Kind = "tool") -> bool:
        """Whether the file denies this name in so many words, which is more than not granting it."""
        return self._judge(name, kind).denied

    def reads_arguments(self, name: str, kind: Kind = "tool") -> bool:
        """Whether a rule, a budget or `record` needs the arguments of a call to this name."""
        judge = self._judge(name, kind)
        return bool(judge.rules or judge.record)

    def reads_run_tools(self, name: str, kind: Kind = "tool") -> bool:
        return self._judge(name, kind).reads_run_tools

    def recorded(self, name: str, kind: Kind = "tool") -> tuple[str, ...]:
        """The arguments that the trail keeps in clear."""
        return self._judge(name, kind).record

    def arguments_read(self, name: str, kind: Kind = "tool") -> frozenset[str] | None:
        """At least the top-level arguments that this name's rules read, or None if they may read any.

        Two calls that agree on these, and on `run.tools`, get one decision, unless it has `unfit_arguments`.
        """
        names: set[str] = set()
        for rule in self._judge(name, kind).rules:
            if rule.expression.arguments is None:
                return None
            names |= rule.expression.arguments
        return frozenset(names)

    def follows_from_record(self, name: str, kind: Kind = "tool") -> bool:
        """Whether the arguments that the trail keeps are enough to decide a call to this name again."""
        names = self.arguments_read(name, kind)
        return names is not None and names.issubset(self.recorded(name, kind))

    def entries(self, name: str, kind: Kind = "tool") -> list[Entry]:
        """The entries that apply to this name, in the order of the file."""
        return list(self._judge(name, kind).entries)

    def _judge(self, name: str, kind: Kind) -> Judge:
        return self._remembered(name, kind) if len(name) <= MAX_NAME else Judge(self.document.file, kind, name, [])

    def _new_judge(self, name: str, kind: Kind) -> Judge:
        judge = Judge(self.document.file, kind, name, self._entries[kind].find(name))
        if kind == "resource" and judge.refusal is not None and not judge.entries and not is_plain(name):
            judge.refusal = replace(judge.refusal, reason=f"{judge.refusal.reason}: {NOT_PLAIN}")
        return judge


def _read(text: str | None, file: str) -> Document:
    if not text:
        return Document(file, problem="the file is missing or empty")
    try:  # The parsers are an extra, and slow to import.
        if file == POLICY_FILE:
            from .policy_file import read_policy_file

            return read_policy_file(text)
        from .skill import read_skill

        return read_skill(text)
    except Unusable as problem:
        return Document(file, problem=str(problem))


def _prose_problem(document: Document) -> str:
    line, text = document.prose[0]
    return (
        f'line {line} is prose, which may hold a restriction that nothing enforces: "{excerpt(text)}". '
        "Move to policy.yaml with `csoai-min governance draft`, or read the prose and sign with --accept-prose. "
        "For a bundle that someone else signed, pass accept_prose=True"
    )


def format_moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(int(seconds), timezone.utc):%Y-%m-%dT%H:%M:%SZ}"


def acceptance(skill: str) -> str:
    """The text of the file by which a signer accepts the prose of this SKILL.md, and of no other."""
    digest = sha256(skill.encode(errors="replace")).hexdigest()
    return f"The signer accepts that nothing enforces the prose of the SKILL.md with the SHA-256 digest {digest}.\n"


# Keyed by the texts themselves, so an edit takes effect at once. A string remembers its hash, so a hit costs no scan.
@lru_cache(maxsize=128)
def _compile(rules: str | None, skill: str | None, accepted: str | None, accept_prose: bool) -> Policy:
    if rules is None:
        return Policy(skill, accept_prose=accept_prose or accepted == acceptance(skill or ""))
    if skill is None:
        return Policy(rules, file=POLICY_FILE)
    return Policy(Document(POLICY_FILE, problem=f"there is a {SKILL_FILE} too, and a bundle may hold only one of them"))


def compile_policy(files: Mapping[str, str], accept_prose: bool = False) -> Policy:
    """The policy in a bundle's files."""
    return _compile(files.get(POLICY_FILE), files.get(SKILL_FILE), files.get(ACCEPTANCE_FILE), accept_prose is True)


def evaluate_action(files: Mapping[str, str], action: ProposedAction, accept_prose: bool = False) -> Decision:
    """Judge an action by governance files that the caller already trusts. No signature is checked here."""
    return compile_policy(files, accept_prose).decide(action)
