"""Keep verified governance fresh: never a bundle older than the interval, and never a step back."""

import asyncio
import logging
import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, time
from typing import TYPE_CHECKING, NamedTuple

from csoai_extras.governance.bundle import Governance, GovernanceError, SignedBundle, verify_governance
from csoai_extras.governance.decision import ProposedAction
from csoai_extras.governance.ruling import Cause, NegativeControl
from csoai_min import InputError, Keys, StrPath, load_keys

from .claims import StateError
from .threads import ResetAfterFork

if TYPE_CHECKING:
    from .state import State

BundleSource = Callable[[str], SignedBundle]
DidJson = StrPath | Sequence[StrPath]

FETCH_SECONDS = 30.0  # How long calls wait for a source that has no time-out of its own.
BRIEF_SECONDS = 2.0  # How long a silent source may hold up the start, or the calls of exempt tools.
MAX_FETCHES = 4  # At once. With a short interval and a slow source, each call would otherwise start its own.
EAGER_RETRIES = 3  # After this many failures in a row, the source is left alone for REST_SECONDS between tries.
REST_SECONDS = 1.0

log = logging.getLogger("csoai_min.governance")


class InForce(NamedTuple):
    """Verified governance that the gate's state has accepted."""

    governance: Governance
    account: str
    control: NegativeControl
    fetched_at: float
    """When the source was asked for it, in seconds since 1970."""


class Unavailable(NamedTuple):
    """Why no governance is in force. The reason reaches the model and the trail."""

    reason: str
    cause: Cause = "source"
    pending: bool = False
    """The source has not answered yet, rather than failed."""


Fetched = InForce | Unavailable


@dataclass
class _Fetch:
    deadline: float
    started: float = math.inf  # When the source was asked. Until then, any caller may join.
    result: "Future[Fetched]" = field(default_factory=Future)


class Refresher(ResetAfterFork):
    """The governance in force for one environment. Threads and async tasks may share it."""

    def __init__(
        self,
        source: BundleSource,
        did_json: DidJson,
        environment: str,
        state: "State",
        *,
        refresh_seconds: float,
        accept_prose: bool,
    ) -> None:
        if not 0 <= refresh_seconds < math.inf:
            raise ValueError(f"refresh_seconds must be finite and not negative, got {refresh_seconds!r}")
        paths = [did_json] if isinstance(did_json, str | os.PathLike) else did_json
        if not isinstance(paths, Sequence) or not paths or not all(isinstance(p, str | os.PathLike) for p in paths):
            raise TypeError("did_json must be the path of a DID document, or a list of such paths")
        super().__init__()
        # Not resolved: a mounted ConfigMap is updated by moving a symlink.
        self._did_json = [Path(path).absolute() for path in paths]
        # Every key that this process has seen pinned, so that what it remembers passes to a key that replaces one.
        self._public_keys = set(load_keys(*self._did_json).pinned().values())
        self.first_account = state.account_of(environment, self._public_keys)
        self._source, self._environment, self._state = source, environment, state
        self._interval, self._accept_prose = refresh_seconds, accept_prose
        self._held: tuple[InForce | None, float] = None, -math.inf  # The newest bundle, and when it was asked for.
        self._failures = 0

    def _reset(self) -> None:
        self._lock, self._accepting = threading.Lock(), threading.Lock()
        self._fetches: list[_Fetch] = []  # Those under way, oldest first.
        self._resting: tuple[Unavailable, float] | None = None  # The last failure, and until when it is the answer.
        self._silent_since: float | None = None

    @property
    def last(self) -> InForce | None:
        """The governance that was last in force, however old. It may serve to refuse a call, and never to allow one."""
        return self._held[0]

    def get(self, *, briefly: bool = False) -> Fetched:
        """Governance that was asked for within the interval. Waiting callers share a fetch."""
        found, seconds = self._find(briefly)
        if not isinstance(found, Future):
            return found
        return found.result() if wait([found], seconds).done else _no_answer()

    async def aget(self, *, briefly: bool = False) -> Fetched:
        """`get`, waiting on the event loop. No thread is taken, so any number of calls can wait."""
        found, seconds = self._find(briefly)
        if not isinstance(found, Future):
            return found
        try:
            return await asyncio.wait_for(asyncio.wrap_future(found), seconds)
        except asyncio.TimeoutError:
            return _no_answer()

    def _find(self, briefly: bool) -> "tuple[Fetched | Future[Fetched], float]":
        """The answer; or the fetch that will give it, and how long to wait for that."""
        now = monotonic()
        if held := self._fresh(now):
            return held, 0
        with self._lock:
            if held := self._fresh(now):
                return held, 0
            if self._resting is not None and now < self._resting[1]:
                return self._resting[0], 0
            self._fetches = [fetch for fetch in self._fetches if now < fetch.deadline]
            # A fetch that began before the interval may carry a bundle from before a revocation.
            if not self._fetches or now - self._fetches[-1].started >= self._interval:
                self._start(now)
            fetch = self._fetches[-1]
            self._silent_since = now if self._silent_since is None else self._silent_since
            deadline = min(fetch.deadline, self._silent_since + BRIEF_SECONDS) if briefly else fetch.deadline
        return fetch.result, max(0, deadline - now)

    def _fresh(self, now: float) -> InForce | None:
        """Both clocks must agree: the wall clock can be set back, and the other stops while the machine sleeps."""
        held, asked_at = self._held
        if held is not None and now - asked_at < self._interval and time() - held.fetched_at < self._interval:
            return held
        return None

    def _start(self, now: float) -> None:
        fetch, ahead = _Fetch(now + FETCH_SECONDS), list(self._fetches)
        fetch.result.set_running_or_notify_cancel()  # So that one caller who gives up cannot cancel it for all.
        # A daemon, so that a source that hangs does not hold up the interpreter's exit.
        threading.Thread(target=self._run, args=(fetch, ahead), name="csoai-fetch", daemon=True).start()
        self._fetches.append(fetch)

    def _run(self, fetch: _Fetch, ahead: list[_Fetch]) -> None:
        if len(ahead) >= MAX_FETCHES:
            wait([other.result for other in ahead], ahead[0].deadline - monotonic(), FIRST_COMPLETED)
        with self._lock:
            fetch.started = monotonic()
        result = self._fetch(fetch.started)
        with self._lock:
            held, asked_at = self._held
            if isinstance(result, Unavailable) and held is not None and asked_at > fetch.started:
                result = held  # A later fetch has overtaken this one.
            self._fetches = [other for other in self._fetches if other is not fetch]
            self._silent_since, self._resting = None, None
            self._failures = self._failures + 1 if isinstance(result, Unavailable) else 0
            if isinstance(result, Unavailable) and self._failures >= EAGER_RETRIES:
                self._resting = result, monotonic() + min(REST_SECONDS, self._interval)
        fetch.result.set_result(result)

    def _fetch(self, started: float) -> Fetched:
        try:
            fetched_at = time()
            bundle = self._source(self._environment)
            keys = self._read_keys()
            governance = verify_governance(bundle, keys, self._environment, accept_prose=self._accept_prose)
            return self._accept(governance, keys, started, fetched_at)
        except GovernanceError as error:
            log.error("governance is unavailable, so calls are denied: %r", str(error))
            return Unavailable(str(error))
        except StateError as error:
            log.error("calls are denied, since the gate's state in %s cannot be used: %s", self._state.name, error)
            return Unavailable("the gate's state cannot be used", "state")
        except Exception as error:  # Its text may hold a URL with a token in it, so only the log gets that.
            log.error("governance is unavailable, so calls are denied: %r", error)
            return Unavailable(f"the fetch raised {type(error).__name__}")

    def _read_keys(self) -> Keys:
        try:
            return load_keys(*self._did_json)
        except InputError as error:
            log.error("%r", str(error))
            raise GovernanceError("the pinned DID document can no longer be used") from None

    def _accept(self, governance: Governance, keys: Keys, started: float, fetched_at: float) -> InForce:
        pinned = keys.pinned()
        with self._accepting:  # Two fetches must take effect here in the order in which the state accepted them.
            self._public_keys.update(pinned.values())
            account = self._state.accept(governance, pinned[governance.signer], self._public_keys)
            before, asked_at = self._held
            in_force = InForce(governance, account, _negative_control(governance), fetched_at)
            # Age counts from the request, since a revocation may have been published while the answer travelled.
            self._held = in_force, max(started, asked_at)
        if before is None or before.governance != governance:
            _announce(governance)
        return in_force


def _no_answer() -> Unavailable:
    return Unavailable(f"the bundle source gave no answer in {FETCH_SECONDS:g} seconds", pending=True)


def _negative_control(governance: Governance) -> NegativeControl:
    """Put to the policy a call that its text says it must refuse. A policy that grants all has none, and fails this."""
    policy = governance.policy
    # No policy can name this capability, since it would have to contain its own digest.
    probe = f"negative-control-{governance.content_hash[-16:]}"
    if policy.entries(probe):  # A pattern such as "*" covers it, so take a name that is denied or has a rule.
        limited = (e.name for e in policy.document.entries if e.kind == "tool" and (e.effect != "allow" or e.rules))
        probe = next(limited, probe)
    # No rule may allow an argument that is not a number.
    decision = policy.decide(ProposedAction(probe, True, arguments={"amount": math.nan}))
    return NegativeControl(probe, decision.observed or not decision.allowed)


def _announce(governance: Governance) -> None:
    if governance.policy.problem:
        log.error("governance version %r grants nothing: %r", governance.version, governance.policy.problem)
    elif governance.policy.expired():
        log.error("governance version %r grants nothing, since it has expired", governance.version)
    elif governance.policy.observe:
        log.warning("governance version %r only observes: calls that it would refuse will run", governance.version)
    else:
        log.info("governance version %r is in force", governance.version)
