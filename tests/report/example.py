"""Made-up evidence and a made-up trail, for the tests and for the picture in the README."""

import itertools
import json
import random
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

from csoai_extras.gate import Call, Gate, Reviewer, Run
from csoai_extras.governance import sign_governance
from csoai_extras.sealing import BatchSealer
from csoai_extras.signing import make_event, sign_events
from tests.support.evidence import DID_JSON, KEY

DAY = 86400
SERVERS = "calendar mail search files tickets wiki billing maps chat forms notes photos sheets slides tasks voice"
POLICY = """\
schema: csoai-min.policy/1
tools:
  lookup_order:
    record: [order]
  send_email: allow
  refund:
    require: args.amount <= {most}
    ask_if: args.amount >= 100
    record: [order, amount]
"""


def measurement(server, state, day, *, declared=4, observed=4, **more):
    ran = state not in ("UNMEASURED", "UNCHECKABLE")
    return make_event(
        subject={"kind": "mcp_server", "locator": f"https://{server}.example.org/mcp"},
        claim={"text": f"The {server} server lists {declared} tools, behind OAuth.", "read_at": f"{day}T09:30:00Z"},
        method={"id": "count-tools", "version": "2", "holder": "third_party:example"},
        declared={"tools": declared, "login": "oauth"},
        observed={"tools": observed, "login": more.pop("login", "oauth")} if ran else None,
        state=state,
        value=observed if ran else None,
        negative_control={"id": "hide-one-tool", "expected": "DIVERGENT", "got": "DIVERGENT"} if ran else None,
        limits=["One read, from one network.", "The tools were listed and not called."],
        **more,
    )


def make_evidence(folder):
    """`november` is the earlier evidence. `december` has a batch, a correction of it, and a batch that was edited."""
    usual = [(server, "CONSISTENT") for server in SERVERS.split()]
    before = [*usual[1:], ("payments", "CONSISTENT"), ("legacy", "PARTIAL"), ("archive", "UNMEASURED")]
    sign_events([measurement(*each, "2026-11-02") for each in before], KEY, folder / "november", as_of="2026-11-02")

    day = "2026-12-01"
    mistake = measurement("people", "DIVERGENT", day, observed=40)
    others = [("archive", "UNMEASURED"), ("reports", "PARTIAL"), ("video", "PARTIAL"), ("status", "UNMEASURED")]
    events = [measurement(*each, day) for each in usual + others]
    events += [measurement("payments", "DIVERGENT", day, observed=6), mistake]
    events += [measurement("storage", "DIVERGENT", day, declared=7, observed=7, login="none")]
    sign_events(events, KEY, folder / "december/servers", as_of=day)
    correction = measurement("people", "CONSISTENT", "2026-12-03", supersedes=mistake["event_id"])
    sign_events([correction], KEY, folder / "december/servers-correction", as_of="2026-12-03")
    sign_events([measurement("vendor", "DIVERGENT", day, observed=9)], KEY, folder / "december/vendor", as_of=day)
    edited = folder / "december/vendor/events.jsonl"
    edited.write_bytes(edited.read_bytes().replace(b'"state":"DIVERGENT"', b'"state":"CONSISTENT"'))


class Person(Reviewer):
    """Answers every question in one way. `approves=None` never answers."""

    def __init__(self, name, approves=True):
        self.name, self.approves = name, approves

    def ask(self, question):
        if self.approves is None:
            raise InterruptedError  # As an adapter does to pause the run.
        return question.answer(self.approves, self.name)


class Agent:
    """A real gate and sealer, with a clock that the caller sets."""

    def __init__(self, folder, **options):
        self.folder, self.versions = Path(folder), itertools.count(1)
        self.sealer = BatchSealer(self.folder, KEY, **options)
        self.publish(POLICY.format(most=1000))

    def publish(self, policy):
        version = str(next(self.versions))
        bundle = json.dumps(sign_governance({"policy.yaml": policy}, KEY, environment="prod", version=version))
        state = self.folder.with_name(f".{self.folder.name}-state") / "gate.sqlite"
        state.parent.mkdir(exist_ok=True)
        options = {"environment": "prod", "did_json": DID_JSON, "sealer": self.sealer, "state": state}
        self.gate = Gate(bundle_source=lambda _: bundle, **options)

    def call(self, tool, args, *, at=None, person=None, error=None, ends=True):
        at = time.time() if at is None else at
        with mock.patch("time.time", lambda: at), mock.patch("time.time_ns", lambda: int(at * 1e9)):
            call = Call(tool, args, reviewer=person, run=Run())
            if (ruling := self.gate.check(call)) and ends:
                with suppress(ConnectionError), self.gate.running(call, ruling):
                    if error:
                        raise error


def make_trail(folder, days=24):
    """A support agent's last few weeks. The refunds are fixed, and the other calls are seeded."""
    agent, chance, now = Agent(folder, agent="support", max_events=150), random.Random(1), time.time()
    refunds = {
        20: {"args": {"order": "A-101", "amount": 900}, "person": Person("finance-lead")},
        12: {"args": {"order": "A-102", "amount": 40}},
        6: {"args": {"order": "A-103", "amount": 250}, "person": Person("shift-manager")},
        5: {"args": {"order": "A-104", "amount": 700}},
        4: {"args": {"order": "A-105", "amount": 180}, "person": Person("finance-lead"), "error": ConnectionError()},
        3: {"args": {"order": "A-106", "amount": 300}, "person": Person("shift-manager", approves=False)},
        2: {"args": {"order": "A-107", "amount": 25}},
    }
    for age in range(days, 0, -1):
        start = now - age * DAY
        if age == 10:
            agent.publish(POLICY.format(most=500))
        for number in range(chance.randrange(4, 16)):
            tool = chance.choices(["lookup_order", "send_email", "delete_customer"], [20, 8, 1])[0]
            agent.call(tool, {"order": f"B-{chance.randrange(200, 999)}"}, at=start + number * 300)
        if age in refunds:
            agent.call("refund", at=start + 6000, **refunds[age])
    agent.call("send_email", {}, at=now - 600, ends=False)
    agent.sealer.close()
