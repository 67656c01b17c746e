"""A small MCP client for tests, on the standard library alone. It sends whatever it is told to, in either era."""

import contextlib
import http.client
import itertools
import json
import socket
import threading
from urllib.parse import urlsplit

VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
PATIENCE = 30

APPROVE = {"action": "accept", "content": {"approve": True, "approver": "the manager"}}
DECLINE = {"action": "decline"}


def text_of(result):
    return result["content"][0]["text"]


class Client:
    """What arrives waits in `inbox` until `take` finds it."""

    def __init__(self, era, can_ask):
        self.era, self.capabilities = era, {"elicitation": {}} if can_ask else {}
        self.inbox, self.questions = [], []
        self._arrival, self._ids = threading.Condition(), itertools.count(1)

    def open(self):
        if self.era == STATELESS:
            self.server = self.request("server/discover")["result"]
            return self
        about = {"name": "test", "version": "1"}
        opening = self.request("initialize", protocolVersion=self.era, capabilities=self.capabilities, clientInfo=about)
        self.server = opening["result"]
        self.notify("notifications/initialized")
        return self

    def arrived(self, data):
        with self._arrival:
            self.inbox.append(json.loads(data))
            self._arrival.notify_all()

    def take(self, wanted):
        with self._arrival:
            found = self._arrival.wait_for(lambda: [message for message in self.inbox if wanted(message)], PATIENCE)
            assert found, f"it never came; there is only {self.inbox!r:.2000}"
            self.inbox.remove(found[0])
            return found[0]

    def take_method(self, method):
        return self.take(lambda message: message.get("method") == method)

    def reply_to(self, request_id):
        return self.take(lambda message: "method" not in message and message["id"] == request_id)

    def message(self, method, id=None, **params):
        if self.era == STATELESS:
            params["_meta"] = {VERSION: self.era, CAPABILITIES: self.capabilities, **params.get("_meta", {})}
        return {"jsonrpc": "2.0", "id": next(self._ids) if id is None else id, "method": method, "params": params}

    def start(self, method, **params):
        self.send(message := self.message(method, **params))
        return message["id"]

    def request(self, method, **params):
        return self.reply_to(self.start(method, **params))

    def notify(self, method, **params):
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def respond(self, request_id, result):
        self.send({"jsonrpc": "2.0", "id": request_id, "result": result})

    def cancel(self, request_id):
        self.notify("notifications/cancelled", requestId=request_id)

    def call(self, name, arguments=None, answer=None, **params):
        """The result of a tool. With `answer`, the proxy's question is given that answer and kept in `questions`."""
        params = {"name": name, "arguments": arguments or {}, **params}
        request_id = self.start("tools/call", **params)
        if answer is not None and self.era == HANDSHAKE:
            asked = self.take(lambda m: m.get("method") == "elicitation/create" or m.get("id") == request_id)
            if "method" not in asked:
                return asked["result"]
            self.questions.append(asked["params"])
            self.respond(asked["id"], answer)
        result = self.reply_to(request_id)["result"]
        if answer is not None and result.get("resultType") == "input_required":
            [(key, asked)] = result["inputRequests"].items()
            self.questions.append(asked["params"])
            params |= {"requestState": result["requestState"], "inputResponses": {key: answer}}
            return self.request("tools/call", **params)["result"]
        return result

    def tools(self):
        pages = [self.request("tools/list")["result"]]
        while "nextCursor" in pages[-1]:
            pages.append(self.request("tools/list", cursor=pages[-1]["nextCursor"])["result"])
        return [tool["name"] for page in pages for tool in page["tools"]]

    def listen(self):
        """Be ready to hear that a list has changed."""
        if self.era == STATELESS:
            self.start("subscriptions/listen", notifications={"toolsListChanged": True, "promptsListChanged": True})
            return self.take_method("notifications/subscriptions/acknowledged")
        return None


class StdioClient(Client):
    def __init__(self, process, era=HANDSHAKE, can_ask=True):
        super().__init__(era, can_ask)
        self.process = process
        self.reader = threading.Thread(target=lambda: [self.arrived(line) for line in process.stdout], daemon=True)
        self.reader.start()

    def send(self, message):
        self.process.stdin.write((message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n")
        self.process.stdin.flush()


class HttpClient(Client):
    def __init__(self, url, era=HANDSHAKE, can_ask=True, headers=None):
        super().__init__(era, can_ask)
        self.url = urlsplit(url)
        self.headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        self.headers |= {"MCP-Protocol-Version": era, **(headers or {})}
        self._sockets = {}

    def http(self, verb, message=None, **headers):
        """One exchange, whose reply is left to the caller."""
        connection = http.client.HTTPConnection(self.url.hostname, self.url.port, timeout=PATIENCE)
        body = message if isinstance(message, bytes | None) else json.dumps(message).encode()
        headers = self.headers | {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(verb, self.url.path, body, headers)
        if isinstance(message, dict) and "method" in message:
            self._sockets[message.get("id")] = connection.sock
        return connection.getresponse()

    def send(self, message):
        if isinstance(message, dict) and "id" in message and "method" in message:
            routing = {"Mcp-Method": message["method"]} if self.era == STATELESS else {}
            threading.Thread(
                target=lambda: self._read(lambda: self.http("POST", message, **routing)), daemon=True
            ).start()
        else:
            self._read(lambda: self.http("POST", message))

    def hang_up(self, request_id):
        self._sockets[request_id].shutdown(socket.SHUT_RDWR)

    def cancel(self, request_id):
        return self.hang_up(request_id) if self.era == STATELESS else super().cancel(request_id)

    def listen(self, **headers):
        if self.era == STATELESS:
            return super().listen()
        reply = self.http("GET", **headers)
        assert reply.status == 200
        return threading.Thread(target=self._read, args=[lambda: reply], daemon=True).start()

    def _read(self, exchange):
        with contextlib.suppress(OSError, http.client.HTTPException), exchange() as reply:
            if reply.headers["Mcp-Session-Id"]:
                self.headers["Mcp-Session-Id"] = reply.headers["Mcp-Session-Id"]
            if reply.headers["Content-Type"] == "text/event-stream":
                for line in reply:
                    if line.startswith(b"data:") and line[5:].strip():
                        self.arrived(line[5:])
            elif body := reply.read():
                self.arrived(body)
