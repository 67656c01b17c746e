"""The gate that adapters call. It does the waiting, for the source and for humans; `case` does the deciding."""

import asyncio
import inspect
import logging
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import lru_cache
from weakref import WeakValueDictionary

from csoai_extras.governance.bundle import Governance, GovernanceError
from csoai_extras.governance.decision import Kind
from csoai_extras.governance.ruling import Ruling
from csoai_min import StrPath

from .calls import Args, Call, Question, Reviewer, Run
from .case import Case, Outage, Setting
from .judge import Asserter, Judge
from .ledger import Ledger
from .recording import Recorder, Running, Sealer
from .refresh import BundleSource, DidJson, Fetched, InForce, Refresher, Unavailable
from .refusals import GovernanceDenied
from .threads import Workers

RETRY_SECONDS = 0.25  # Between the tries of an approved call during an outage.
REMEMBERED = 16_384  # How many tools `decide` keeps its answer for.

log = logging.getLogger("csoai_min.governance")


class Gate:
    """Rules on tool calls by signed governance. Threads, async tasks and forked workers may share it.

    Args:
        environment: Only a bundle signed for this environment counts.
        bundle_source: Given the environment, returns a signed governance bundle. It may block.
        did_json: The DID document that pins the signing keys, or several. It is read again at each refresh.
        capability_map: The capability that governs each tool. A tool that is not listed goes by its own name.
        sealer: Called with `(tool_name, ruling, args)` for each ruling. If it raises, the tool does not run.
        conditions_asserter: For a SKILL.md. A function of `(tool_name, args)`, or a mapping from each condition's
            text to such a function. Only True asserts.
        ungoverned_tools: The names that are exempt, unless the signed policy denies them.
        escalate: For a SKILL.md. Put a conditioned call that nobody asserted to a human, rather than deny it.
        refresh_seconds: No call is judged by a bundle that was fetched longer ago than this.
        state: An SQLite file or a PostgreSQL URL. The default is a file in the user's state folder.
        accept_prose: Use a SKILL.md although it holds text that is not enforced.
        seal_inline: Call the sealer on the event loop, and not in a worker thread. That is quicker, and suits only a
            program whose loop does nothing that a sync to disk could hold up, such as the MCP proxy.
    """

    def __init__(
        self,
        *,
        environment: str,
        bundle_source: BundleSource,
        did_json: DidJson,
        capability_map: Mapping[str, str] | None = None,
        sealer: Sealer | None = None,
        conditions_asserter: Asserter | None = None,
        ungoverned_tools: Iterable[str] = frozenset(),
        escalate: bool = False,
        refresh_seconds: float = 60.0,
        state: StrPath | None = None,
        accept_prose: bool = False,
        seal_inline: bool = False,
    ) -> None:
        # These need the [governance] extra, and importing this package does not. Importing jsonschema reads files,
        # which must not be left to a call on an event loop.
        from . import schemas  # noqa: F401
        from .state import State

        _check_callback("bundle_source", bundle_source)
        if sealer is not None:
            _check_callback("sealer", sealer)
        if (take_result := getattr(sealer, "result", None)) is not None:
            _check_callback("sealer.result", take_result)
        if isinstance(conditions_asserter, Mapping):
            conditions_asserter = dict(conditions_asserter)
            for assertion in conditions_asserter.values():
                _check_callback("each value of conditions_asserter", assertion)
        elif conditions_asserter is not None:
            _check_callback("conditions_asserter", conditions_asserter)
        if isinstance(ungoverned_tools, str):
            raise TypeError(f"ungoverned_tools must be a collection of names, such as {{{ungoverned_tools!r}}}")
        for name, switch in ("accept_prose", accept_prose), ("escalate", escalate):
            if not isinstance(switch, bool):
                raise TypeError(f"{name} must be True or False, got a {type(switch).__name__}")
        judge = Judge(dict(capability_map or {}), frozenset(ungoverned_tools), conditions_asserter, escalate)
        for name in (environment, *judge.exempt, *judge.capabilities, *judge.capabilities.values()):
            if not isinstance(name, str):
                raise TypeError(f"the environment, tools and capabilities go by name, got a {type(name).__name__}")

        self.environment, self.escalate, self.seals = environment, escalate, sealer is not None
        self._judge, self._workers, ledger = judge, Workers(), Ledger(State(state))
        self._recorder = Recorder(sealer, self._workers, seal_inline)
        self._remembered_offer = lru_cache(maxsize=32)(judge.offered)  # An agent asks the same at each step.
        self._decided: dict[str, tuple[Fetched, Ruling]] = {}  # The answers of `decide` that need no arguments.
        self._unstarted: WeakValueDictionary[str, Ruling] = WeakValueDictionary()  # What `check` has allowed, by id.
        self._refresher = Refresher(
            bundle_source,
            did_json,
            environment,
            ledger.state,
            refresh_seconds=refresh_seconds,
            accept_prose=accept_prose,
        )
        account = self._refresher.first_account
        self._setting = Setting(environment, accept_prose, judge, ledger, self._recorder, Run(), account)
        first = self._refresher.get(briefly=True)  # A failure is logged now, and not when a call is first denied.
        if isinstance(first, Unavailable) and first.pending:
            log.warning("the bundle source has not answered yet, so calls will wait for it")

    # ---- The life of a call

    def check(self, call: Call, admitted: Ruling | None = None) -> Ruling:
        """Judge a call, ask a human if need be, and record the ruling. If it is truthy, the tool may start once.

        `admitted` is what `admit` said of this same call. Its assertion is reused, so the asserter is called once.
        """
        return self._issue(self._settle(Case(self._setting, call, admitted=admitted)))

    async def acheck(self, call: Call, admitted: Ruling | None = None) -> Ruling:
        """`check`, with whatever may block moved off the event loop."""
        return self._issue(await self._asettle(Case(self._setting, call, admitted=admitted)))

    def admit(self, call: Call) -> Ruling:
        """`check`, for a call that other code may still change or stop. The tool must pass `check` when it starts.

        Refusals and questions are recorded. A ruling that would allow the call is not, and it spends nothing.
        """
        return self._settle(Case(self._setting, call, final=False))

    async def aadmit(self, call: Call) -> Ruling:
        return await self._asettle(Case(self._setting, call, final=False))

    def running(self, call: Call, ruling: Ruling) -> Running:
        """Time the one start that a ruling allows, and record its result. Raises GovernanceDenied for a refusal."""
        if not ruling:
            raise GovernanceDenied(ruling, call.tool)
        if self._unstarted.pop(ruling.decision_id, None) is None:
            raise RuntimeError(
                "this ruling has been used, or did not come from this gate's `check`. Call `check` again for each start"
            )
        return Running(self._recorder, call, ruling)

    def close(self) -> None:
        """Wait for the records that cancelled async calls have left to write. Call it before closing the sealer."""
        self._workers.finish()

    # ---- Questions that change nothing

    def decide(self, tool_name: str, args: Args) -> Ruling:
        """What the governance and the asserter say of a call. This asks no human, and spends and records nothing."""
        fetched = self._fetch(tool_name)
        remembered_for, ruling = self._decided.get(tool_name, (None, None))
        if ruling is not None and remembered_for is fetched:
            return ruling
        case = Case(self._setting, call := Call(tool_name, args))
        judgement = case.judge(fetched)
        if judgement.conditional:
            self._judge.try_asserter(call, judgement)
        ruling = replace(case.ruling(judgement), call_id="", decision_id="", at=None)
        if judgement.by_name_alone and (tool_name in self._decided or len(self._decided) < REMEMBERED):
            self._decided[tool_name] = fetched, ruling
        return ruling

    def decide_unseen(self, name: str) -> Ruling:
        """Whether something may run where no gate can watch it. Only an exemption allows that. This never blocks."""
        case = Case(self._setting, Call(name, {}, unseen=True))
        return case.ruling(case.judge(self._refresher.last or Unavailable("none has been fetched yet")))

    def offered(self, names: Iterable[str], kind: Kind = "tool", *, wait: bool = True) -> set[str]:
        """Those of these names that the governance could allow. Without `wait`, the last governance seen answers."""
        return self._offered(frozenset(names), kind, self._refresher.get(briefly=True) if wait else None)

    async def aoffered(self, names: Iterable[str], kind: Kind = "tool") -> set[str]:
        return self._offered(frozenset(names), kind, await self._refresher.aget(briefly=True))

    def governance(self) -> Governance:
        """The governance in force. Raises GovernanceError."""
        return _governance(self._refresher.get())

    async def agovernance(self) -> Governance:
        return _governance(await self._refresher.aget())

    def capability_for(self, tool_name: str) -> str:
        """The capability that governs a tool."""
        return self._judge.capability_for(tool_name)

    # ---- Inside

    def _issue(self, ruling: Ruling) -> Ruling:
        if ruling:
            self._unstarted[ruling.decision_id] = ruling
        return ruling

    def _settle(self, case: Case) -> Ruling:
        reviewer = case.call.reviewer or Reviewer()
        case.answers += reviewer.answers()
        while True:
            step = case.advance(self._fetch(case.call.tool, case.call.kind))
            if isinstance(step, Question):
                case.hear(step, reviewer.ask(step))
            elif not isinstance(step, Outage):
                return step
            elif step.brief:
                time.sleep(RETRY_SECONDS)
            else:
                reviewer.postpone(step.reason)

    async def _asettle(self, case: Case) -> Ruling:
        reviewer = case.call.reviewer or Reviewer()
        case.answers += reviewer.answers()
        while True:
            step = await self._advance(case, await self._afetch(case.call.tool, case.call.kind))
            if isinstance(step, Question):
                case.hear(step, await reviewer.aask(step))
            elif not isinstance(step, Outage):
                return step
            elif step.brief:
                await asyncio.sleep(RETRY_SECONDS)
            else:
                reviewer.postpone(step.reason)

    def _fetch(self, name: str, kind: Kind = "tool") -> Fetched:
        exempt = self._judge.is_exempt(name, kind)
        return self._or_last(self._refresher.get(briefly=exempt), exempt)

    async def _afetch(self, name: str, kind: Kind) -> Fetched:
        exempt = self._judge.is_exempt(name, kind)
        return self._or_last(await self._refresher.aget(briefly=exempt), exempt)

    def _or_last(self, fetched: Fetched, exempt: bool) -> Fetched:
        """Governance can only refuse an exempt tool. So in an outage the last bundle stands in, with its denials."""
        if exempt and isinstance(fetched, Unavailable):
            return self._refresher.last or fetched
        return fetched

    async def _advance(self, case: Case, fetched: Fetched) -> Ruling | Question | Outage:
        judgement = None
        if not case.reads_database(fetched):
            judgement = case.judge(fetched)
            if not case.may_block(judgement):
                return case.advance(fetched, judgement)
        work = self._workers.submit(case.advance, fetched, judgement)
        try:
            return await asyncio.wrap_future(work)
        except asyncio.CancelledError:
            if case.final:
                self._workers.submit(self._abandon, case.call, work)
            raise

    def _abandon(self, call: Call, work: "Future[Ruling | Question | Outage]") -> None:
        """The caller was cancelled, but a worker may still allow its call. The trail must not show that as running."""
        if not work.cancelled() and isinstance(step := work.result(), Ruling) and step.allowed:
            Running(self._recorder, call, step).end("not_run")

    def _offered(self, names: frozenset[str], kind: Kind, fetched: Fetched | None) -> set[str]:
        # In an outage the tools stay on offer. A refusal tells the model and the trail why; a missing tool would not.
        in_force = fetched if isinstance(fetched, InForce) else self._refresher.last
        if in_force is None:
            return set(names)
        policy = in_force.governance.policy
        offer = self._judge.offered if policy.expired() else self._remembered_offer
        return set(offer(names, kind, policy))


def _governance(fetched: Fetched) -> Governance:
    if isinstance(fetched, Unavailable):
        raise GovernanceError(fetched.reason)
    return fetched.governance


def _check_callback(name: str, callback: object) -> None:
    if not callable(callback):
        raise TypeError(f"{name} must be callable, got a {type(callback).__name__}")
    if inspect.iscoroutinefunction(callback) or inspect.iscoroutinefunction(type(callback).__call__):
        raise TypeError(f"{name} must not be async. It may block: for an async caller it runs in a worker thread")
