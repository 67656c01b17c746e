"""Keep verified governance fresh: one fetch at a time, never an old bundle, never a step back."""

import logging
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from time import monotonic

import csoai_min

from .bundle import Governance, GovernanceError, SignedBundle, verify_governance

BundleSource = Callable[[str], SignedBundle]

FETCH_SECONDS = 30.0  # How long calls wait for a source that has no time-out of its own.
EAGER_RETRIES = 3  # After this many failures in a row, the source is left alone for REST_SECONDS between tries.
REST_SECONDS = 1.0

log = logging.getLogger("csoai_min.governance")


class Refresher:
    """The governance in force for one environment. Threads may share it."""

    def __init__(self, source: BundleSource, keys: csoai_min.Keys, environment: str, refresh_seconds: float) -> None:
        if not 0 <= refresh_seconds < math.inf:
            raise ValueError(f"refresh_seconds must be finite and not negative, got {refresh_seconds!r}")
        self._source, self._keys, self._environment, self._interval = source, keys, environment, refresh_seconds
        self._lock = threading.Lock()
        self._held: tuple[Governance | None, float] = None, -math.inf  # The newest bundle seen, and its end of use.
        self._fetch: Future[Governance] | None = None
        self._share_until = -math.inf  # Until then, callers take the outcome of `_fetch` rather than start another.
        self._failures = 0

    def fresh(self) -> Governance | None:
        """The governance in force, or None if it has to be fetched first. This never blocks."""
        governance, until = self._held
        return governance if monotonic() < until else None

    def current(self) -> Governance:
        """Governance that was fetched within the interval, or GovernanceError. Waiting callers share one fetch."""
        with self._lock:
            if (governance := self.fresh()) is not None:
                return governance
            now = monotonic()
            if self._fetch is None or now >= self._share_until:
                self._fetch, self._share_until = Future(), now + FETCH_SECONDS
                # A daemon, so that a source that hangs holds up neither the callers nor the interpreter's exit.
                threading.Thread(target=self._run, args=(self._fetch, now), name="csoai-fetch", daemon=True).start()
            fetch, patience = self._fetch, self._share_until - now
        if not wait([fetch], patience).done:
            raise GovernanceError(f"the bundle source gave no answer in {FETCH_SECONDS:g} seconds")
        if (error := fetch.exception()) is not None:
            raise GovernanceError(str(error))  # A new one for each caller, or their tracebacks would pile up on it.
        return fetch.result()

    def _run(self, fetch: Future[Governance], started: float) -> None:
        try:
            governance = verify_governance(self._source(self._environment), self._keys, self._environment)
            with self._lock:
                _check_not_older(governance, self._held[0])
                # Age counts from the request, since a revocation may have been published while the answer travelled.
                self._held = governance, started + self._interval
                if fetch is self._fetch:
                    self._fetch, self._failures = None, 0
        except Exception as error:
            log.error("governance is unavailable, so calls are denied: %r", error)
            with self._lock:
                if fetch is self._fetch:
                    self._failures += 1
                    rest = min(REST_SECONDS, self._interval) if self._failures >= EAGER_RETRIES else 0
                    self._share_until = monotonic() + rest
            # The reason reaches the model and the trail. A foreign error's text may hold a URL with a token in it.
            known = isinstance(error, GovernanceError)
            fetch.set_exception(error if known else GovernanceError(f"the fetch raised {type(error).__name__}"))
        else:
            fetch.set_result(governance)


def _check_not_older(new: Governance, seen: Governance | None) -> None:
    if seen is None or new.version_key > seen.version_key:
        return
    if new.version_key < seen.version_key:
        raise GovernanceError(f"version {new.version!r} is older than version {seen.version!r}, which was already seen")
    if new.content_hash != seen.content_hash:
        raise GovernanceError(f"version {new.version!r} was already seen with other files; sign a higher version")
