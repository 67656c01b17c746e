"""The one HTTP client set-up: which URLs are accepted, where their passwords go, and when a proxy is used."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.request import getproxies, proxy_bypass

from csoai_extras import require_extra
from csoai_min import InputError

with require_extra("governance"):
    import httpx


@dataclass(frozen=True)
class Endpoint:
    """A service's address, checked. Make one with `endpoint`."""

    url: str
    """Without a user name or password, since HTTP libraries log the URLs that they request."""
    name: str
    """The scheme, host and port, for messages."""
    proxy: str | None = field(repr=False)
    """The proxy that the environment names for this address. Loopback never goes through one."""
    headers: Mapping[str, str] = field(repr=False)
    """What every request carries. A password in the URL has become an Authorization header."""

    def client(self, timeout: float) -> httpx.Client:
        """A client for this address. It follows no redirect, since that could carry a header to another host."""
        # An explicit transport keeps httpx from choosing a proxy itself. It still honours SSL_CERT_FILE.
        transport = httpx.HTTPTransport(proxy=self.proxy)
        return httpx.Client(transport=transport, timeout=timeout, headers=self.headers, trust_env=False)


def endpoint(
    url: str, *, headers: Mapping[str, str] | None = None, allow_http: bool = False, allow_query: bool = False
) -> Endpoint:
    """Check an address and its headers. Raises InputError, which quotes neither, since both may hold secrets."""
    try:
        parsed = httpx.URL(url)
    except (httpx.InvalidURL, TypeError):
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise InputError("the address must be a URL such as https://service.example.org")
    if "#" in str(parsed) or ("?" in str(parsed) and not allow_query):
        raise InputError("the address must be a URL with no query and no fragment")
    if parsed.scheme == "http" and not (allow_http or is_loopback(parsed.host)):
        raise InputError("over plain HTTP, anyone on the path can read or replace what is sent: use https")

    sent = {name.lower(): value for name, value in (headers or {}).items()}
    if parsed.userinfo:
        sent["authorization"] = "Basic " + b64encode(f"{parsed.username}:{parsed.password}".encode()).decode()
    if not all(isinstance(v, str) and v.isascii() and v.isprintable() and v == v.strip() for v in sent.values()):
        raise InputError("a header's value must be ASCII text, with no line end and no space at either end")
    bare = parsed.copy_with(userinfo=b"")
    return Endpoint(str(bare), f"{bare.scheme}://{bare.netloc.decode()}", _proxy_for(bare), sent)


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        address = ip_address(host)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback
    return host in ("localhost", "localhost.")


def _proxy_for(url: httpx.URL) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or is_loopback(url.host) or proxy_bypass(url.netloc.decode()):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        httpx.Proxy(proxy)
    except (ValueError, httpx.InvalidURL):
        raise InputError(
            f"the proxy in {url.scheme.upper()}_PROXY or ALL_PROXY cannot be used: it must be an http, https, socks5 "
            f"or socks5h URL. To go direct, add {url.host} to NO_PROXY"
        ) from None
    return proxy
