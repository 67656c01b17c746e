"""A whole ruling through `Gate.check`, with no sealer: what rules, schemas and the durable state each cost."""

import itertools
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.harness import Figure, side_by_side
from csoai_extras.gate import Call, Run
from tests.cluster.programs import Postgres
from tests.gate.support import gate, policy

RULES = policy(
    "{lookup: allow, refund: {require: args.amount < 100},"
    " pay: {budgets: [{sum: args.amount, max: 1000000000, per: day}]}}"
)
SCHEMA = {"type": "object", "properties": {"amount": {"type": "number"}, "order": {"type": "string"}}}
ARGS = {"amount": 19.99, "order": "A-17"}


def repeated(function, times):
    def run():
        for _ in range(times):
            assert function()

    return run


def run(work):
    subject = gate(RULES, state=work / "plain.sqlite")
    for name, call in (
        ("a plain grant", Call("lookup", ARGS)),
        ("one rule", Call("refund", ARGS)),
        ("one rule and a JSON Schema", Call("refund", ARGS, schema=SCHEMA)),
    ):
        [seconds] = side_by_side(repeated(lambda call=call: subject.check(call), 2000))
        yield Figure("`Gate.check`", name, seconds / 2000)

    with closing(sqlite3.connect(work / "floor.sqlite", isolation_level=None)) as floor:
        floor.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE t (n)")
        yield from stateful("SQLite", work / "gate.sqlite", lambda: floor.execute("INSERT INTO t VALUES (1)"))

    with tempfile.TemporaryDirectory(prefix="csoai-postgres-") as folder:
        server = Postgres(Path(folder))
        server.start()
        try:
            url = f"postgresql://{server.user}:{server.password}@127.0.0.1:{server.port}/{server.database()}"
            yield from stateful("PostgreSQL on loopback, with TLS and without fsync", url, None)
        finally:
            server.stop()


def stateful(database, state, insert):
    subject, names = gate(RULES, state=state), itertools.count()
    for name, function in (
        ("a daily budget", lambda: subject.check(Call("pay", ARGS))),
        ("a daily budget, after 3,000 charges", lambda: subject.check(Call("pay", ARGS))),
        ("a named run's first use of a tool", lambda: subject.check(Call("lookup", ARGS, run=Run(str(next(names)))))),
    ):
        if "after" in name:
            repeated(function, 2700)()
        times = side_by_side(*(repeated(each, 100) for each in (function, insert) if each), repeat=3)
        beside = ("a bare synced insert", times[1] / 100) if insert else ()
        yield Figure("`Gate.check`", f"{name}; {database}", times[0] / 100, *beside)
