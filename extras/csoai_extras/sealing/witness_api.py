"""getvda Witness's seal endpoint: the request that an event becomes, and what each reply means."""

import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from csoai_extras import require_extra
from csoai_extras.http_client import endpoint
from csoai_min import InputError

from .arguments import clip
from .record import DECISION_METHOD, GAP_METHOD

with require_extra("governance"):
    import httpx

# Witness takes 65,536 characters a string, and about 256 KB of inputs. An emoji may count as two characters, and
# takes twelve bytes when escaped.
_MAX_TEXT = 30_000
_MAX_ARGUMENT_BYTES = 60_000
_MAX_REPLY_BYTES = 2**20
_PATH = "/api/witness/seal"

Kind = Literal[
    "sealed",
    "refused",  # Witness will never take this record.
    "failed",  # Witness did not take this record this time.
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


def request_body(record_id: str, event: dict[str, Any], agent: str) -> dict[str, Any]:
    """`agent` stands in where the event names none, as a gap does."""
    inputs = {**event["observed"], "state": event["state"], "at": event["claim"]["read_at"]}
    agent, reasoning = inputs.pop("agent", None) or agent, inputs.pop("reason", None) or event["claim"]["text"]
    if event["method"]["id"] != DECISION_METHOD:
        verdict = "GAP" if event["method"]["id"] == GAP_METHOD else "RESULT"
        rule = {"ruleId": event["method"]["id"], "ruleText": event["limits"][0]}
    else:
        declared = event["declared"]
        for name in ("arguments", "run_tools", "recorded"):
            if (value := inputs.pop(name, None)) is not None:
                text = json.dumps(value)
                inputs[name] = value if len(text) <= _MAX_ARGUMENT_BYTES else clip(text, _MAX_TEXT)
        inputs |= {name: declared[name] for name in ("capability", "environment", "version")}
        verdict = "ALLOW" if inputs["allowed"] else "ASK" if inputs["outcome"] == "asked" else "DENY"
        rule = {
            "ruleId": clip(", ".join(declared["clauses"]) or inputs["outcome"], _MAX_TEXT),
            "ruleText": clip("\n".join(declared["conditions"]) or reasoning, _MAX_TEXT),
        }
        if declared["content_hash"]:
            rule["governanceHash"] = declared["content_hash"]
    decision = {"agent": agent, "verdict": verdict, "reasoning": reasoning, "inputs": inputs}
    return {"decision": decision, "governingRule": rule, "decisionId": record_id}


class Witness:
    """Holds the API key, and keeps it out of every message and reply that leaves here."""

    def __init__(self, url: str, api_key: str | Callable[[], str], timeout: float) -> None:
        try:
            self._endpoint = endpoint(url)
        except InputError as error:
            raise InputError(f"url must be the address of Witness: {error}") from None
        if self._endpoint.headers:
            raise InputError("url must be the address of Witness, with no user name or password")
        self._url = self._endpoint.url.rstrip("/").removesuffix(_PATH) + _PATH
        self._key_source = api_key if callable(api_key) else None
        self._api_key = "" if callable(api_key) else _checked(api_key)
        self._timeout = timeout
        self._client: httpx.Client | None = None

    def seal(self, body: dict[str, Any]) -> Reply:
        try:
            if self._key_source:
                self._api_key = _checked(self._key_source())
        except Exception as error:  # Its message might hold a secret.
            return Reply("unreachable", None, f"the api_key function gave no usable key ({type(error).__name__})")
        try:
            status, content = self._post(json.dumps(body).encode())
        except Exception as error:  # Whatever stops a request, a proxy's failure included, must show in `status`.
            return Reply("unreachable", None, self._redact(f"{type(error).__name__}: {error}"))
        reply, text = None, content.decode(errors="replace")
        with suppress(ValueError, RecursionError):
            reply = json.loads(text)
            text = json.dumps(reply)  # Written out again, so that no escape can hide the key.
            return Reply(self._kind(status, reply), status, json.loads(self._redact(text)))
        return Reply(self._kind(status, reply), status, clip(self._redact(text), 1000))

    def _kind(self, status: int, reply: Any) -> Kind:
        if 200 <= status < 300:
            record = reply.get("record") if isinstance(reply, dict) and not reply.get("error") else None
            return "sealed" if isinstance(record, dict) and record else "failed"
        if status in (400, 413, 422):
            return "refused"
        if status in (429, 502, 503, 504) or (status == 401 and self._key_source):  # The next key may be good.
            return "unreachable"
        return "failed" if status in (408, 409, 425) or status >= 500 else "misconfigured"

    def _post(self, content: bytes) -> tuple[int, bytes]:
        if self._client is None:
            self._client = self._endpoint.client(self._timeout)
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


def _checked(api_key: object) -> str:
    if not (isinstance(api_key, str) and re.fullmatch(r"[!#-\[\]-~]+", api_key.strip())):
        raise InputError("api_key is empty, or holds a space, a quote or a character that no header can carry")
    return api_key.strip()
