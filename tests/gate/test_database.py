"""Where the state lies, and what happens when it cannot be used."""

import os
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy

from csoai_extras.gate import Answer, Call, Run, call_digest, case
from csoai_min import InputError
from tests.gate.support import Human, Paused, Sealer, gate, policy
from tests.governance.support import signed_bundle

STORED_RULES = policy(
    """{fetch: allow, mail: {require: '!("fetch" in run.tools)'}, close: ask,"""
    " pay: {budgets: [{sum: args.n, max: 10, per: run}]}, tip: {budgets: [{max: 1, per: day}]}}"
)


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_the_default_is_a_private_folder_under_the_users_state_folder():
    gate()
    folder = Path(os.environ["XDG_STATE_HOME"], "csoai-min")
    assert (folder / "gate.sqlite").is_file()
    assert folder.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (Path.mkdir, "unable to open"),
        (lambda path: path.write_text("not a database, though long enough to be one" * 20), "not a database"),
        (lambda path: path.parent.rmdir() or path.parent.touch(), "File exists"),
        (lambda path: gate(state=path) and execute(path, "UPDATE csoai_gate_format SET format='x/2'"), "format 'x/2'"),
        (lambda path: gate(state=path) and execute(path, "DROP TABLE csoai_gate_approvals"), "no such table"),
    ],
)
def test_unusable_state_is_a_clear_error_at_start(tmp_path, make, cause):
    path = tmp_path / "folder/gate.sqlite"
    path.parent.mkdir()
    make(path)
    with pytest.raises(InputError, match=f"cannot keep the gate's state in {path}: .*{cause}"):
        gate(state=path)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://user:hunter2@127.0.0.1:{port}/db",
        "postgres://user:hunter2@127.0.0.1:{port}/db",
        "postgresql://user:p@hunter2@127.0.0.1:{port}/db",
        "postgresql://user:hunter2@127.0.0.1:port/db",
        "mysql://user:hunter2@127.0.0.1:{port}/db",
        "sqlite:///hunter2",
    ],
)
def test_a_bad_url_is_a_clear_error_that_shows_no_password(url):
    with socket.socket() as reserved, pytest.raises(InputError, match="state") as error:
        reserved.bind(("127.0.0.1", 0))
        gate(state=url.format(port=reserved.getsockname()[1]))
    assert "hunter2" not in str(error.value)


def test_state_that_fails_later_denies_and_keeps_the_approval(state, check, monkeypatch, caplog):
    monkeypatch.setattr(case, "OUTAGE_SECONDS", 0)
    subject, human = gate(STORED_RULES, state=state, sealer=(sealer := Sealer())), Human(True)
    tables = "totals", "approvals", "run_tools"
    execute(state, "".join(f"ALTER TABLE csoai_gate_{name} RENAME TO {name};" for name in tables))
    for call in Call("pay", {"n": 1}), Call("fetch", {}, run=Run("thread")), Call("mail", {}, run=Run("thread")):
        ruling = check(subject, call)
        assert (ruling.outcome, ruling.cause, sealer.rulings[-1]) == ("unavailable", "state", ruling)
    with pytest.raises(Paused):
        check(subject, Call("close", {}, reviewer=human))
    assert "no such table" in caplog.text
    execute(state, "".join(f"ALTER TABLE {name} RENAME TO csoai_gate_{name};" for name in tables))
    assert check(subject, Call("close", {}, reviewer=human)).outcome == "approved"


@pytest.mark.parametrize(
    ("others", "synced"),
    [("", [False, True, False, True]), (""", mail: {require: '!("look" in run.tools)'}""", [True] * 4)],
)
def test_only_tools_that_no_rule_reads_are_stored_without_a_sync(state, others, synced):
    def note(connection):
        if connection.engine.url.database == state and connection.connection.driver_connection.in_transaction:
            full.append(connection.connection.driver_connection.execute("PRAGMA synchronous").fetchone() == (2,))

    files = policy("{look: allow, find: allow, close: ask, pay: {budgets: [{max: 1, per: run}]}" + others + "}")
    subject, full = gate(files, state=state), []
    subject.governance()
    sqlalchemy.event.listen(sqlalchemy.Engine, "commit", note)
    try:
        for tool in "look", "pay", "find", "close":
            assert subject.check(Call(tool, {}, run=Run("thread"), reviewer=Human(True)))
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "commit", note)
    assert full == synced


def test_stored_state_of_format_1_opens_whole(state):
    """The sample has seen version 3. In the run "thread" it allowed fetch, a tip, a payment of 7.5 and one close."""
    execute(state, Path(__file__).with_name("stored-state-1.sql").read_text())
    assert "older" in gate(STORED_RULES, state=state).check(Call("fetch", {})).reason
    subject, run = gate(lambda _: signed_bundle(STORED_RULES, version=3), state=state), Run("thread")
    assert subject.check(Call("mail", {}, run=run)).run_tools == ("close", "fetch", "pay", "tip")
    assert [subject.check(Call("pay", {"n": n}, run=run)).allowed for n in (2.6, 2.5)] == [False, True]
    assert subject.check(Call("tip", {})).cause == "budget"  # Its charge lapses in the year 2100.
    human, conditions = Human(), subject.decide("close", {}).required_conditions
    for question, allowed in ("spent", False), ("unspent", True):
        human.given = [Answer(True, question, call_digest("close", {}), conditions)]
        assert subject.check(Call("close", {}, reviewer=human)).allowed is allowed
