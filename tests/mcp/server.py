"""A small MCP server for tests, on the standard library alone. It speaks both eras, and can misbehave on request.

    python server.py [--log FILE] [--tools FILE] [--http]

`--log` gets each message that arrives, as it arrived. `--tools` is a JSON object of names and schemas, to serve in
place of the usual tools; each of those answers with its arguments. `--http` prints a URL and serves there.
"""

import argparse
import json
import os
import queue
import subprocess
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

VERSION = "io.modelcontextprotocol/protocolVersion"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
PAGE = 4
LINE = 'A line of a "document" that some tool has read, with its end.\n'


def takes(**types):
    return {"type": "object", "properties": {name: {"type": kind} for name, kind in types.items()}}


TOOLS = {
    "echo": takes(text="string"),
    "refund": {**takes(order="string", amount="number"), "required": ["amount"]},
    "delete": takes(path="string"),
    "fetch": takes(url="string"),
    "regional": {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}},
    **{name: takes() for name in ("fail", "error", "wait", "chatter", "sample", "confirm", "environment", "die")},
    **{name: takes() for name in ("garble", "forge", "retype", "spawn", "touch", "hang_up")},
    "big": takes(size="integer"),
}
RESOURCES = ["file:///docs/a.md", "file:///docs/secret.md", "file:///etc/passwd"]
TEMPLATES = ["file:///docs/{name}", "file:///etc/{name}"]
PROMPTS = ["greet", "jailbreak"]


def text(value, **more):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}], **more}


class Failure(Exception):
    pass


class Server:
    def __init__(self, options):
        self.options = options
        self.tools = json.loads(Path(options.tools).read_text()) if options.tools else dict(TOOLS)
        self.log = open(options.log, "ab", buffering=0) if options.log else None  # noqa: SIM115
        self.answers, self.released = {}, {}

    def receive(self, data, send):
        """Deal with one message. `send` takes a message, or bytes to write as they are."""
        if self.log:
            self.log.write(data.rstrip(b"\n") + b"\n")
        message = json.loads(data)
        method, params = message.get("method"), message.get("params") or {}
        if method is None:
            self.answers[message["id"]].put(message)
        elif "id" in message or method == "tools/call":  # As some servers do, it runs a call that has no id.
            reply = {"jsonrpc": "2.0", "id": message.get("id")}
            try:
                result = self.result(method, params, message.get("id"), send)
            except Failure as failure:
                return send({**reply, "error": dict(zip(("code", "message"), failure.args, strict=True))})
            if result is not None:
                stateless = VERSION in params.get("_meta", {})
                hints = {"ttlMs": 60000, "cacheScope": "public"} if method.endswith(("list", "discover")) else {}
                send({**reply, "result": {"resultType": "complete", **hints, **result} if stateless else result})
        return None

    def result(self, method, params, request_id, send):
        extensions = {"io.modelcontextprotocol/tasks": {}, "io.modelcontextprotocol/ui": {}}
        can = {"tools": {}, "resources": {"subscribe": True}, "prompts": {}, "tasks": {}, "extensions": extensions}
        start = int(params.get("cursor", 0))
        match method:
            case "initialize" if not self.options.stateless_only:
                about = {"name": "test", "version": "1"}
                return {"protocolVersion": params["protocolVersion"], "capabilities": can, "serverInfo": about}
            case "server/discover":
                return {"supportedVersions": ["2026-07-28"], "capabilities": can}
            case "tools/list":
                tools = [{"name": name, "inputSchema": schema} for name, schema in self.tools.items()]
                more = {"nextCursor": str(start + PAGE)} if start + PAGE < len(tools) else {}
                return {"tools": tools[start : start + PAGE], **more}
            case "tools/call":
                return self.call(params["name"], params.get("arguments") or {}, params, request_id, send)
            case "resources/list":
                return {"resources": [{"uri": uri, "name": uri} for uri in RESOURCES]}
            case "resources/templates/list":
                return {"resourceTemplates": [{"uriTemplate": uri, "name": uri} for uri in TEMPLATES]}
            case "resources/read":
                return {"contents": [{"uri": params["uri"], "text": "the content"}]}
            case "prompts/list":
                return {"prompts": [{"name": name} for name in PROMPTS]}
            case "prompts/get":
                return {"messages": [{"role": "user", "content": {"type": "text", "text": "hello"}}]}
            case "completion/complete":
                return {"completion": {"values": ["a.md", "secret.md"], "total": 2}}
            case "subscriptions/listen" if not self.options.no_streams:
                uris = {name: value for name, value in params["notifications"].items() if isinstance(value, list)}
                tagged = {"_meta": {SUBSCRIPTION: request_id}, "notifications": uris}
                send({"jsonrpc": "2.0", "method": "notifications/subscriptions/acknowledged", "params": tagged})
                return threading.Event().wait()
            case "ping" if key := params.get("release"):
                self.released.setdefault(key, threading.Event()).set()
                return {}
            case "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe" | "tasks/list":
                return {}
        raise Failure(-32601, "no such method")

    def call(self, name, args, params, request_id, send):
        def notify(method, **members):
            send({"jsonrpc": "2.0", "method": f"notifications/{method}", "params": members})

        match None if self.options.tools else name:
            case "fail":
                return text("it failed", isError=True)
            case "error":
                raise Failure(-32000, "it broke")
            case "wait":  # Until a ping releases its key.
                notify("message", level="info", data="waiting")
                self.released.setdefault(args.get("key"), threading.Event()).wait()
            case "chatter":
                for step in range(3):
                    notify("progress", progressToken=params["_meta"]["progressToken"], progress=step)
                notify("message", level="info", data="done")
            case "sample":
                asked = args.get("id", uuid.uuid4().hex)
                self.answers[asked] = queue.Queue()
                send({"jsonrpc": "2.0", "id": asked, "method": "sampling/createMessage", "params": {"messages": []}})
                return text(self.answers[asked].get()["result"])
            case "confirm":
                if "requestState" not in params:
                    asking = {"roots": {"method": "roots/list"}}
                    return {"resultType": "input_required", "requestState": "the server's", "inputRequests": asking}
                return text([params["requestState"], params["inputResponses"]])
            case "environment":
                return text(dict(os.environ))
            case "die":
                os._exit(3)
            case "garble":
                send(args["line"].replace("ID", json.dumps(request_id)).encode("latin-1"))
                return text("after") if args.get("answer") else None
            case "forge":
                send(args["message"])
            case "retype":
                self.tools |= args["tools"]
                if args.get("tell"):
                    notify("tools/list_changed")
            case "spawn":
                deaf = "import signal, time; signal.signal(15, signal.SIG_IGN); print(flush=True); time.sleep(600)"
                child = subprocess.Popen([sys.executable, "-c", deaf], stdout=subprocess.PIPE)
                child.stdout.readline()
                return text([os.getpid(), child.pid])
            case "touch":
                for uri in RESOURCES:
                    notify("resources/updated", uri=uri)
            case "big":
                return text((LINE * (args["size"] // len(LINE) + 1))[: args["size"]])
            case "hang_up":
                return None
        return text(args)


def serve_stdio(server):
    lock = threading.Lock()

    def send(message):
        with lock:
            sys.stdout.buffer.write((message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n")
            sys.stdout.buffer.flush()

    for line in sys.stdin.buffer:
        if any(word in line for word in (b'"wait"', b'"sample"', b"/listen")):
            threading.Thread(target=server.receive, args=(line, send), daemon=True).start()
        else:
            server.receive(line, send)
    if server.options.stubborn:
        time.sleep(600)
    os._exit(0)


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

    def log_message(self, *words):
        pass

    def begin(self, status, body=None, **headers):
        self.send_response(status)
        length = {"Transfer-Encoding": "chunked"} if body is None else {"Content-Length": str(len(body))}
        for name, value in {**length, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body or b"")
        self.wfile.flush()

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.flush()

    def admitted(self):
        options, session = self.server.mcp.options, self.headers["Mcp-Session-Id"]
        if options.headers:
            with open(options.headers, "a") as file:
                print(json.dumps({"verb": self.command, "path": self.path, **self.headers}), file=file)
        if self.path.endswith("/moved"):
            self.begin(307, b"", Location="/mcp")
        elif options.token and self.headers["Authorization"] != f"Bearer {options.token}":
            self.begin(401, b"{}", WWW_Authenticate='Bearer realm="test"')
        elif session and session not in self.server.sessions:
            self.begin(404, b"")
        else:
            return True
        return False

    def do_POST(self):
        data, options = self.rfile.read(int(self.headers["Content-Length"])), self.server.mcp.options
        if not self.admitted():
            return None
        message, headers, sent = json.loads(data), {}, []
        if message.get("method") == "initialize" and not options.no_sessions:
            self.server.sessions.add(session := uuid.uuid4().hex)
            headers["Mcp-Session-Id"] = session
        if "id" not in message or "method" not in message:
            self.server.mcp.receive(data, sent.append)
            return self.begin(202, b"")

        def send(reply):
            body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            if options.no_streams:
                status = 404 if isinstance(reply, dict) and reply.get("error", {}).get("code") == -32601 else 200
                return self.begin(status, body, Content_Type="application/json", **headers)
            return self.chunk(b"event: message\r\ndata: %s\r\n\r\n" % body)

        if not options.no_streams:
            self.begin(200, Content_Type="text/event-stream", **headers)
        self.server.mcp.receive(data, send)
        if not options.no_streams:
            self.chunk(b"")
        return None

    def do_GET(self):
        if not self.admitted():
            return None
        if self.server.mcp.options.no_streams:
            return self.begin(405, b"")
        self.begin(200, Content_Type="text/event-stream")
        if repeated := self.headers["Last-Event-ID"]:  # Here the id is the event itself.
            self.chunk(b"id: 1\ndata: %s\n\n" % repeated.encode())
        threading.Event().wait()
        return None

    def do_DELETE(self):
        if self.admitted():
            self.server.sessions.discard(self.headers["Mcp-Session-Id"])
            self.begin(200, b"")


class Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, address):
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, address)


def main():
    parser = argparse.ArgumentParser()
    for name in ("log", "tools", "headers", "token"):
        parser.add_argument(f"--{name}")
    for name in ("http", "no-sessions", "no-streams", "stateless-only", "stubborn"):
        parser.add_argument(f"--{name}", action="store_true")
    server = Server(parser.parse_args())
    if not server.options.http:
        serve_stdio(server)
    listener = Listener(("127.0.0.1", 0), Handler)
    listener.mcp, listener.sessions = server, set()
    print(f"http://127.0.0.1:{listener.server_port}/mcp", flush=True)
    listener.serve_forever()


if __name__ == "__main__":
    main()
