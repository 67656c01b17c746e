"""Where signed bundles come from. A source only fetches: nothing that it returns is trusted yet."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from csoai_min import InputError, StrPath

from .bundle import MAX_BUNDLE, GovernanceError

if TYPE_CHECKING:
    import httpx


def read_limited(path: Path) -> bytes:
    """A regular file that is no larger than a bundle may be. Raises GovernanceError."""
    try:
        if path.exists() and not path.is_file():  # Opening a pipe would wait for ever.
            raise GovernanceError(f"cannot read {path}: it is not a regular file")
        with path.open("rb") as file:
            data = file.read(MAX_BUNDLE + 1)
    except OSError as error:
        raise GovernanceError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BUNDLE:
        raise GovernanceError(f"{path} is larger than the limit of {MAX_BUNDLE:,} bytes")
    return data


class FileSource:
    """A signed bundle in a file, read afresh at each call."""

    def __init__(self, path: StrPath) -> None:
        self._path = Path(path).absolute()  # Not resolved: a mounted ConfigMap is updated by moving a symlink.

    def __call__(self, environment: str) -> bytes:
        return read_limited(self._path)


class AcpSource:
    """The active bundle of an ACP service, from `GET {base_url}/bundles/{environment}/active.json`.

    `timeout` bounds the whole fetch, in seconds. Redirects are not followed.
    """

    def __init__(
        self,
        base_url: str,
        *,
        timeout: float = 10,
        max_bytes: int = MAX_BUNDLE,
        headers: Mapping[str, str] | None = None,
        allow_http: bool = False,
    ) -> None:
        from csoai_extras.http_client import endpoint  # It needs the [governance] extra, and FileSource does not.

        if not (timeout and 0 < timeout < math.inf and max_bytes and 0 < max_bytes <= MAX_BUNDLE):
            raise InputError(f"timeout must be a positive number of seconds, and max_bytes from 1 to {MAX_BUNDLE:,}")
        # The size limit would not hold for a compressed reply, and a cached one would delay a revocation.
        fixed = {"Accept": "application/json", "Accept-Encoding": "identity", "Cache-Control": "no-cache"}
        self._service = endpoint(base_url, headers={**(headers or {}), **fixed}, allow_http=allow_http)
        self._base_url, self._name = self._service.url.rstrip("/"), self._service.name
        self._timeout, self._max_bytes = timeout, max_bytes

    def __call__(self, environment: str) -> bytes:
        import httpx

        if not environment.strip("."):
            raise GovernanceError(f"{environment!r} cannot name an environment in a URL")
        outcome: list[bytes | Exception] = []

        def fetch() -> None:
            try:
                outcome.append(self._fetch(client, environment))
            except Exception as error:
                outcome.append(error)

        # httpx times each read, but not name resolution or a reply that trickles. Leaving the client cuts it off.
        with self._service.client(self._timeout) as client:
            worker = threading.Thread(target=fetch, name="csoai-acp-fetch", daemon=True)
            worker.start()
            worker.join(self._timeout)
            result = outcome[0] if outcome else None
        if isinstance(result, bytes):
            return result
        if isinstance(result, GovernanceError):
            raise result
        if result is None or isinstance(result, httpx.TimeoutException):
            raise GovernanceError(f"{self._name} did not send a bundle within {self._timeout:g} seconds")
        route = f"{self._name} through the proxy" if self._service.proxy else self._name
        raise GovernanceError(f"cannot fetch a bundle from {route}: {str(result) or type(result).__name__}")

    def _address(self, environment: str) -> str:
        return f"{self._base_url}/bundles/{quote(environment, safe='')}/active.json"

    def _fetch(self, client: httpx.Client, environment: str) -> bytes:
        with client.stream("GET", self._address(environment)) as reply:
            if reply.status_code == 404:
                raise GovernanceError(f"{self._name} has no active bundle for the environment {environment!r}")
            if reply.status_code != 200:
                hint = ", and redirects are not followed" if reply.is_redirect else ""
                raise GovernanceError(f"{self._name} answered with HTTP status {reply.status_code}{hint}")
            if reply.headers.get("Content-Encoding", "identity").lower() != "identity":
                raise GovernanceError(f"{self._name} compressed the bundle, though it was asked not to")
            body = bytearray()
            for chunk in reply.iter_raw():
                body += chunk
                if len(body) > self._max_bytes:
                    raise GovernanceError(f"{self._name} sent more than the limit of {self._max_bytes:,} bytes")
            return bytes(body)


class _UrlSource(AcpSource):
    """A bundle at one address, whatever the environment."""

    def _address(self, environment: str) -> str:
        return self._base_url


def source_at(place: StrPath) -> FileSource | AcpSource:
    """The source that a setting names: a file, the URL of a bundle (ending in .json), or the URL of an ACP service."""
    if not isinstance(place, str) or "://" not in place:
        return FileSource(place)
    return _UrlSource(place) if place.endswith(".json") else AcpSource(place)
