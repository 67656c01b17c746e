"""Async callers: nothing blocks the loop, nothing queues behind a wait, and a cancelled call is shown as such."""

import asyncio
import os
import signal
import threading

import pytest

from csoai_extras.gate import Call, Reviewer, Run, refresh, threads
from csoai_extras.gate.database import Database
from tests.gate.support import Human, Sealer, Source, gate, in_loop, policy

LOOKUP = Call("lookup", {})


@pytest.mark.parametrize("seals", [False, True])
def test_neither_the_state_nor_a_callback_runs_on_the_loop(monkeypatch, seals):
    def note(*args, **options):
        seen.append(threading.current_thread())

    async def main():
        for tool in "abcd":
            for run in Run(), Run(tool):
                call = Call(tool, {}, reviewer=Human(True), run=run)
                await subject.aadmit(call)
                if ruling := await subject.acheck(call):
                    async with subject.running(call, ruling):
                        pass

    note.result, seen, transaction = note, [], Database.transaction
    files = policy("""{a: allow, b: {budgets: [{max: 9, per: day}]}, c: {ask_if: '"c" in run.tools || true'}}""")
    subject = gate(files, sealer=note if seals else None)
    monkeypatch.setattr(Database, "transaction", lambda *args, **options: note() or transaction(*args, **options))
    asyncio.run(main())
    assert seen and threading.current_thread() not in seen


def test_a_program_that_owns_its_loop_can_seal_on_it():
    async def main():
        async with subject.running(LOOKUP, await subject.acheck(LOOKUP)):
            pass

    def note(*args):
        seen.append(threading.current_thread())

    note.result, seen = note, []
    subject = gate(sealer=note, seal_inline=True)
    asyncio.run(main())
    assert seen == [threading.current_thread()] * 2


def test_waiting_humans_hold_up_no_other_call():
    class Slow(Reviewer):
        async def aask(self, question):
            await everyone_else.wait()
            return question.answer(True)

    async def main():
        waiting = [asyncio.ensure_future(subject.acheck(Call("close", {}, reviewer=Slow()))) for _ in range(100)]
        while len(sealer.rulings) < 100:
            await asyncio.sleep(0.01)
        assert await subject.acheck(LOOKUP)
        everyone_else.set()
        assert all(await asyncio.gather(*waiting))

    everyone_else = asyncio.Event()
    subject = gate(policy("{close: ask, lookup: allow}"), sealer=(sealer := Sealer()))
    asyncio.run(asyncio.wait_for(main(), 60))


def test_a_hung_source_takes_no_worker_and_does_not_hold_up_exempt_tools(monkeypatch):
    async def main():
        waiting = [asyncio.ensure_future(subject.acheck(LOOKUP)) for _ in range(3 * threads.WORKERS)]
        assert (await subject.acheck(Call("free", {}))).outcome == "exempt"
        assert not any(task.done() for task in waiting)
        waiting.pop().cancel()
        release.set()
        assert all(await asyncio.gather(*waiting))

    monkeypatch.setattr(refresh, "BRIEF_SECONDS", 0.05)
    source, release = Source(), threading.Event()
    source.before = lambda: release.wait(60)
    subject = gate(source, sealer=Sealer(), ungoverned_tools=["free"])
    asyncio.run(main())
    assert source.fetches == 1


def test_every_call_gives_up_on_a_hung_source(monkeypatch):
    async def main():
        return await asyncio.gather(*(subject.acheck(LOOKUP) for _ in range(3 * threads.WORKERS)))

    source, release = Source(), threading.Event()
    subject = gate(source, sealer=Sealer(), refresh_seconds=0)
    assert subject.check(LOOKUP)
    monkeypatch.setattr(refresh, "FETCH_SECONDS", 0.2)
    source.before = lambda: release.wait(60)
    try:
        assert all("no answer" in ruling.reason for ruling in asyncio.run(main()))
    finally:
        release.set()


def test_a_call_cancelled_while_it_is_being_recorded_is_shown_as_not_run():
    class Slow(Sealer):
        def __call__(self, *args):
            entered.set()
            release.wait(60)
            super().__call__(*args)

    async def main():
        task = asyncio.ensure_future(subject.acheck(LOOKUP))
        await asyncio.to_thread(entered.wait, 60)
        task.cancel()
        await asyncio.wait([task])

    entered, release = threading.Event(), threading.Event()
    subject = gate(sealer=(sealer := Slow()))
    asyncio.run(main())
    release.set()
    subject.close()
    assert (sealer.outcomes, sealer.results[0].status) == (["granted"], "not_run")


def test_a_cancelled_tool_is_recorded_as_cancelled():
    async def main():
        async with subject.running(LOOKUP, await subject.acheck(LOOKUP)):
            asyncio.current_task().cancel()
            await asyncio.sleep(60)

    subject = gate(sealer=(sealer := Sealer()))
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert [result.status for result in sealer.results] == ["cancelled"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_forked_after_a_call_and_during_a_fetch_answers(monkeypatch):
    source, entered, release, parent = Source(), threading.Event(), threading.Event(), os.getpid()
    subject = gate(source, sealer=Sealer(), refresh_seconds=0.0)
    assert in_loop(subject, LOOKUP)
    source.before = lambda: os.getpid() == parent and (entered.set(), release.wait(60))
    waiting = threading.Thread(target=subject.check, args=(LOOKUP,))
    waiting.start()
    assert entered.wait(60)
    if (child := os.fork()) == 0:
        allowed = False
        try:
            signal.alarm(20)
            allowed = in_loop(subject, LOOKUP)
        finally:
            os._exit(not allowed)
    release.set()
    waiting.join()
    assert os.waitpid(child, 0)[1] == 0
