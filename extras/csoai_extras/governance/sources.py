"""Where signed bundles come from. A source only fetches: nothing that it returns is trusted yet."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from csoai_extras import require_extra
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
        with require_extra("governance"):
            import httpx
        try:
            url = httpx.URL(base_url)
        except (httpx.InvalidURL, TypeError):
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host or "?" in str(url) or "#" in str(url):
            raise InputError("base_url must be a URL such as https://acp.example.org, with no query")
        if url.scheme == "http" and not (allow_http or _is_loopback(url.host)):
            raise InputError(
                "over plain HTTP, anyone on the path can hide a revocation by serving the old bundle: "
                "use https, or pass allow_http=True"
            )
        if not (timeout and 0 < timeout < math.inf and max_bytes and 0 < max_bytes <= MAX_BUNDLE):
            raise InputError(f"timeout must be a positive number of seconds, and max_bytes from 1 to {MAX_BUNDLE:,}")
        # The size limit would not hold for a compressed reply, and a cached one would delay a revocation.
        self._headers = httpx.Headers(headers)
        self._headers.update({"Accept": "application/json", "Accept-Encoding": "identity", "Cache-Control": "no-cache"})
        if not all(value.isprintable() and value == value.strip() for value in self._headers.values()):
            raise InputError("a header's value has a line end, or a space at either end")  # httpx would quote it.
        self._base_url = str(url).rstrip("/")
        self._name = f"{url.scheme}://{url.netloc.decode()}"  # Reasons reach logs and the model: no credentials.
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
        with httpx.Client(timeout=self._timeout, headers=self._headers) as client:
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
        raise GovernanceError(f"cannot fetch a bundle from {self._name}: {str(result) or type(result).__name__}")

    def _fetch(self, client: httpx.Client, environment: str) -> bytes:
        with client.stream("GET", f"{self._base_url}/bundles/{quote(environment, safe='')}/active.json") as reply:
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


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
