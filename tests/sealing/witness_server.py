"""A stand-in for getvda Witness on loopback, written from the description of its API."""

import json
import threading
import time
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

API_KEY = "wtn_secret-0123456789"


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list)):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from strings(item)


class WitnessServer(ThreadingHTTPServer):
    """`answer(body)` may return (status, reply) in place of the service's own, or "drop" to seal and then hang up."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.times, self.records = [], [], {}
        self.answer = lambda body: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def script(self, *answers):
        remaining = iter(answers)
        self.answer = lambda body: next(remaining, None)

    def tools(self):
        return [record["decision"]["inputs"].get("tool") for record in self.records.values()]

    def seal(self, path, authorization, body):
        if path != "/api/witness/seal":
            return 404, {"error": "not found"}
        if authorization != f"Bearer {API_KEY}":
            return 401, {"error": f"unknown API key in {authorization}"}
        decision, rule = body["decision"], body["governingRule"]
        needed = [decision["agent"], decision["verdict"], decision["reasoning"], rule["ruleId"], rule["ruleText"]]
        if not all(isinstance(text, str) and text for text in needed):
            return 400, {"error": "a required string is empty"}
        longest = max(len(text.encode("utf-16-le")) // 2 for text in strings(body))
        if longest > 65_536 or len(json.dumps(decision["inputs"])) > 256_000:
            return 413, {"error": "too large"}
        record = self.records.setdefault(body["decisionId"], body)
        return 200, {"record": record, "bodyHash": sha256(json.dumps(record).encode()).hexdigest()}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.times.append(time.time())
        self.server.requests.append(body)
        answer = self.server.answer(body)
        if answer in (None, "drop"):
            sealed = self.server.seal(self.path, self.headers["Authorization"], body)
            if answer == "drop":
                return
            answer = sealed
        status, reply = answer
        content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
