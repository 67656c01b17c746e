"""getvda Witness's seal endpoint: the request that an event becomes, and what each reply means."""

import ipaddress
import json
import re
import time
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from csoai_extras import require_extra
from csoai_min import InputError

from .arguments import clip
from .segments import Entry
from .trail import GAP_METHOD

with require_extra("governance"):
    import httpx

# Witness takes 65,536 characters a string, and about 256 KB of inputs. An emoji may count as two characters, and
# takes twelve bytes when escaped.
_MAX_TEXT = 30_000
_MAX_ARGUMENT_BYTES = 60_000
_MAX_REPLY_BYTES = 2**20

Kind = Literal[
    "sealed",
    "refused",  # Witness will never take this decision.
    "failed",  # Witness did not take this decision this time.
    "unreachable",  # It can take none just now.
    "misconfigured",  # It will take none with this key or at this address.
]


class Reply(NamedTuple):
    kind: Kind
    status: int | None
    body: Any

    def __str__(self) -> str:
        detail = self.body.get("error", "the reply holds no record") if isinstance(self.body, dict) else self.body
        return f"HTTP {self.status}: {clip(detail, 300)}" if self.status else clip(detail, 300)


def request_body(entry: Entry, chain_key: str | None) -> dict[str, Any]:
    event = json.loads(entry.payload)
    inputs = {**event["observed"], "state": event["state"], "at": event["claim"]["read_at"]}
    agent, reasoning = inputs.pop("agent"), inputs.pop("reason")
    if event["method"]["id"] == GAP_METHOD:
        verdict, reasoning, rule = "GAP", event["claim"]["text"], {"ruleId": GAP_METHOD, "ruleText": event["limits"][0]}
    else:
        declared, arguments = event["declared"], inputs.pop("arguments")
        if arguments is not None:
            text = json.dumps(arguments)
            inputs["arguments"] = arguments if len(text) <= _MAX_ARGUMENT_BYTES else clip(text, _MAX_TEXT)
        inputs |= {name: declared[name] for name in ("capability", "environment", "version")}
        verdict = "ALLOW" if inputs["allowed"] else "DENY"
        rule = {
            "ruleId": clip(", ".join(declared["clauses"]) or inputs["outcome"], _MAX_TEXT),
            "ruleText": clip("\n".join(declared["conditions"]) or reasoning or event["claim"]["text"], _MAX_TEXT),
        }
        if declared["content_hash"]:
            rule["governanceHash"] = declared["content_hash"]
    return {
        "decision": {
            "agent": agent,
            "verdict": verdict,
            "reasoning": reasoning or event["claim"]["text"],
            "inputs": inputs,
        },
        "governingRule": rule,
        "decisionId": entry.name.decode(),
        **({"chainKey": chain_key} if chain_key else {}),
    }


class Witness:
    """Holds the API key, and keeps it out of every message and reply that leaves here."""

    def __init__(self, url: str, api_key: str, timeout: float) -> None:
        self._url = _endpoint(url)
        self._api_key = api_key.strip() if isinstance(api_key, str) else ""
        if not re.fullmatch(r"[!#-\[\]-~]+", self._api_key):
            raise InputError("api_key is empty, or holds a space, a quote or a character that no header can carry")
        self._timeout = timeout
        self._client: httpx.Client | None = None

    def seal(self, body: dict[str, Any]) -> Reply:
        try:
            status, content = self._post(json.dumps(body).encode())
        except (httpx.HTTPError, OSError) as error:
            return Reply("unreachable", None, self._redact(f"{type(error).__name__}: {error}"))
        reply, text = None, content.decode(errors="replace")
        with suppress(ValueError, RecursionError):
            reply = json.loads(text)
            text = json.dumps(reply)  # Written out again, so that no escape can hide the key.
            return Reply(_kind(status, reply), status, json.loads(self._redact(text)))
        return Reply(_kind(status, reply), status, clip(self._redact(text), 1000))

    def _post(self, content: bytes) -> tuple[int, bytes]:
        if self._client is None:  # Plain HTTP is for loopback alone, so it must not go through a proxy.
            self._client = httpx.Client(timeout=self._timeout, trust_env=self._url.scheme == "https")
        headers = {"Authorization": f"Bearer {self._api_key}", "Content-Type": "application/json"}
        deadline = time.monotonic() + self._timeout
        with self._client.stream("POST", self._url, content=content, headers=headers) as response:
            received = b""
            for chunk in response.iter_bytes():
                received += chunk
                if len(received) > _MAX_REPLY_BYTES:
                    return response.status_code, b"the reply is larger than the limit of 1 MiB"
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("the reply took too long")
            return response.status_code, received

    def _redact(self, text: str) -> str:
        return text.replace(self._api_key, "[api key]")

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def after_fork(self) -> None:
        """The connections are the parent's, and closing them here could disturb it."""
        self._client = None


def _kind(status: int, reply: Any) -> Kind:
    if 200 <= status < 300:
        record = reply.get("record") if isinstance(reply, dict) and not reply.get("error") else None
        return "sealed" if isinstance(record, dict) and record else "failed"
    if status in (400, 413, 422):
        return "refused"
    if status in (429, 502, 503, 504):
        return "unreachable"
    return "failed" if status in (408, 409, 425) or status >= 500 else "misconfigured"


def _endpoint(url: str) -> httpx.URL:
    try:
        base = httpx.URL(url)
    except (httpx.InvalidURL, TypeError):
        base = httpx.URL()
    if not base.host or base.userinfo or base.query or base.fragment:
        raise InputError("url must be Witness's address, such as https://witness.example.org, with no user or query")
    if base.scheme != "https" and not (base.scheme == "http" and _is_loopback(base.host)):
        raise InputError("url must be https, unless it is on loopback: the API key would travel in the clear")
    return base.copy_with(path=base.path.rstrip("/").removesuffix("/api/witness/seal") + "/api/witness/seal")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
