"""One call's way through the gates in scope.

A call is met at up to three places, and each makes a `Passage`:

 1. The middleware only admits it. A refused call goes no further in, and a human is asked now, but nothing is spent,
    since other middleware may yet change the call, stop it or repeat it.
 2. The tool node, after all middleware, has each start checked and recorded.
 3. `BaseTool.run` takes over that clearance, once. Any other call of it is a start of its own.
"""

from dataclasses import replace
from enum import IntEnum

from csoai_extras.gate import Call, Gate, GovernanceDenied, Running
from csoai_extras.governance.ruling import Ruling, Status

from .arguments import converts, json_schema
from .attempt import Attempt
from .questions import questions_of
from .review import Interrupts
from .scope import BY_TASK, Scope, in_force, task_of

# The asserter and the sealer are the operator's own code. A tool that they use is not the agent's conduct.
_OUTSIDE = Scope(())

_ALONE = "Another call in this step has been approved. A human can be asked only if this call is made on its own."


class Place(IntEnum):
    MIDDLEWARE = 1
    NODE = 2
    TOOL = 3


class Passage:
    """`outer` is the passage that this one was reached from: the same call further out, or the tool that makes it."""

    def __init__(self, scope: Scope, attempt: Attempt, place: Place, outer: "Passage | None" = None) -> None:
        self.scope, self.attempt, self.place, self.outer = scope, attempt, place, outer
        # A call with no tool can be carried out only by middleware further in. So this is the last place to check it.
        self.starts = place != Place.MIDDLEWARE or attempt.tool is None
        self.cleared = False
        """The tool may start, and no passage further in has taken that over."""
        self.went_on = False
        """The call has reached a passage further in."""
        self.failed = False
        """The tool raised, and LangChain turned that into an ordinary result."""
        self.calls: list[tuple[Gate, Call]] = []
        self.call_ids: list[str] = list(outer.call_ids) if outer else []
        self.admitted: dict[Gate, Ruling] = {}
        self.running: list[Running] = []
        self.passed = False
        self._number: tuple[str, int] | None = None
        self.questions = questions_of(scope, attempt.config)
        if self.questions is not None and self.questions.scope.gates == scope.gates:
            self.scope = self.questions.scope

    # ---- Before the tool. The two methods differ only in `await`.

    def clear(self) -> None:
        """Return if the call may go on. Raises GovernanceDenied, or pauses the run."""
        with in_force(_OUTSIDE):
            superseded = self._prepare()
            for running in superseded:
                running.end("not_run")
            for gate, call in self._to_admit():
                self.admitted[gate] = self._require(call, gate.admit(call))
            for gate, call in self.calls if self.starts else ():
                ruling = self._require(call, gate.check(call, self.admitted.get(gate)))
                self.running.append(gate.running(call, ruling))
        self._let_through()

    async def aclear(self) -> None:
        with in_force(_OUTSIDE):
            superseded = self._prepare()
            for running in superseded:
                await running.aend("not_run")
            for gate, call in self._to_admit():
                self.admitted[gate] = self._require(call, await gate.aadmit(call))
            for gate, call in self.calls if self.starts else ():
                ruling = self._require(call, await gate.acheck(call, self.admitted.get(gate)))
                self.running.append(gate.running(call, ruling))
        self._let_through()

    def _prepare(self) -> list[Running]:
        """Work out what to ask of each gate. Returns the starts, cleared further out, that will now not happen."""
        if self.questions is not None and self.questions.pause is not None:
            raise self.questions.pause
        outer, attempt = self.outer, self.attempt
        if outer is None or outer.place >= self.place:
            self._make_calls()
            return []
        same = outer.attempt.covers(attempt)
        outer.went_on |= same or self.place == Place.NODE
        if same and outer.starts and outer.hand_over():
            self.running = outer.running
            return []
        if same:
            self.admitted, outer.admitted = outer.admitted, {}  # A retry is asserted anew.
        self._make_calls()
        return outer.running if self.place == Place.NODE and outer.starts and outer.hand_over() else []

    def hand_over(self) -> bool:
        """Give up the clearance, if it has not been used."""
        with self.scope.lock:
            cleared, self.cleared = self.cleared, False
        return cleared

    def _make_calls(self) -> None:
        scope, attempt, task = self.scope, self.attempt, task_of(self.attempt.config)
        if task:
            BY_TASK[task] = scope
        schema = None if converts(attempt.tool) else json_schema(attempt.tool)
        if schema is not None:
            attempt.read_args = attempt.args
        for depth, gate in enumerate(scope.gates):
            call_id = self._call_id(f"{task} {depth}") if task and (gate.seals or self.questions) else ""
            reviewer = Interrupts(self.questions, attempt, call_id, self.call_ids) if self.questions else None
            call = Call(
                attempt.name,
                attempt.args,
                call_id,
                attempt.tool_call_id,
                parse=attempt.parse if schema is None else None,
                schema=schema,
                unseen=attempt.unseen,
                reviewer=None if reviewer is None or reviewer.is_blocked() else reviewer,
                run=scope.run,
                subagent=scope.subagent,
            )
            self.calls.append((gate, call))

    def _call_id(self, place: str) -> str:
        digest = self.attempt.digest(place)
        self._number = self._number or (digest, self.scope.take_number(digest))
        self.call_ids.append(f"{digest}{self._number[1]}")
        return self.call_ids[-1]

    def _to_admit(self) -> list[tuple[Gate, Call]]:
        """Under several gates, all must admit a call before any spends an approval or a budget on it."""
        if self.starts and len(self.calls) < 2:
            return []
        return [(gate, call) for gate, call in self.calls if gate not in self.admitted]

    def _require(self, call: Call, ruling: Ruling) -> Ruling:
        if (questions := self.questions) is not None:
            if ruling.outcome in ("unavailable", "unrecorded"):
                # This may be a script or a `task` that is starting again, to bring a human's answer to a call inside.
                reviewer = Interrupts(questions, self.attempt, call.call_id, self.call_ids)
                reviewer.postpone(ruling.reason, only_to_keep_answers=True)
            if ruling.question_id is not None and (self.starts or not ruling):
                questions.unheard = False
            if ruling.cause == "no_approver":
                ruling = replace(ruling, detail=_ALONE)
        if not ruling:
            raise GovernanceDenied(ruling, call.tool)
        return ruling

    def _let_through(self) -> None:
        self.cleared = self.passed = True
        if not self.starts:
            self._free_number()

    # ---- After the tool

    def finish(self, status: Status, value: object) -> None:
        """Record how the call ended."""
        with in_force(_OUTSIDE):
            for gate, call in self._unused_approvals(status):
                if ruling := gate.check(call):
                    self.running.append(gate.running(call, ruling))
            for running in self.running:
                running.end(*self._ending(status, value))
        self._close(status)

    async def afinish(self, status: Status, value: object) -> None:
        with in_force(_OUTSIDE):
            for gate, call in self._unused_approvals(status):
                if ruling := await gate.acheck(call):
                    self.running.append(gate.running(call, ruling))
            for running in self.running:
                await running.aend(*self._ending(status, value))
        self._close(status)

    def _unused_approvals(self, status: Status) -> list[tuple[Gate, Call]]:
        """If middleware answered an approved call itself, it may have done the work. So the approval is spent."""
        if self.starts or self.went_on or not self.passed or status not in ("returned", "raised"):
            return []
        return [(gate, call) for gate, call in self.calls if self.admitted[gate].outcome == "approved"]

    def _ending(self, status: Status, value: object) -> tuple[Status, object]:
        no_tool = self.place == Place.NODE and self.attempt.tool is None
        return (status, value) if self.starts and self.passed and not no_tool else ("not_run", None)

    def _close(self, status: Status) -> None:
        self.cleared = False
        if status != "returned":
            self._free_number()
        if self.questions is not None:
            self.questions.save()

    def _free_number(self) -> None:
        if self._number is not None:
            self.scope.free_number(*self._number)
            self._number = None
