"""Jobs and their results in SQL, shared by every server on the database.

Format 1. `csoai_jobs` has a row for each job. `csoai_job_pieces` holds its result rows as JSON in UTF-8, comma
separated and cut into numbered pieces, so that no server ever parses or holds a whole result. `csoai_job_requests`
has a row for each job that exists only to answer requests; a server that lacks this table reads the other two alike.

A job's status moves only from scheduled or in_progress to something else, by one conditional UPDATE. So when a
cancel, a finish and a crash report race, on any servers, the first wins and the answer never changes again.
"""

import json
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sql

FORMAT = 1
SCHEDULED, IN_PROGRESS, COMPLETED, FAILED, CANCELLED = "scheduled", "in_progress", "completed", "failed", "cancelled"
UNFINISHED = (SCHEDULED, IN_PROGRESS)

_schema = sql.MetaData()
_jobs = sql.Table(
    "csoai_jobs",
    _schema,
    sql.Column("id", sql.Text, primary_key=True),
    sql.Column("format", sql.Integer, nullable=False),
    sql.Column("benchmark", sql.Text, nullable=False),
    sql.Column("status", sql.Text, nullable=False),
    sql.Column("owner", sql.Text, nullable=False),  # The process that runs it.
    sql.Column("touched", sql.Double, nullable=False),  # Its owner's last sign of life; later, when it ended.
    sql.Column("outcome", sql.Text),  # JSON: {"counts", "bytes"} if completed, {"reason"} if failed.
)
_pieces = sql.Table(
    "csoai_job_pieces",
    _schema,
    sql.Column("job", sql.Text, primary_key=True),
    sql.Column("number", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("data", sql.LargeBinary, nullable=False),
)
_requests = sql.Table(
    "csoai_job_requests",
    _schema,
    sql.Column("job", sql.Text, primary_key=True),
    sql.Column("digest", sql.Text, nullable=False),  # Of what was asked.
    sql.Column("waiting", sql.Integer, nullable=False),  # How many requests have yet to be answered.
)
_OURS = f"format = {FORMAT}"
_LIVE = f"{_OURS} AND status IN ('{SCHEDULED}', '{IN_PROGRESS}')"

# The database's clock, as Unix time: replicas need not agree on theirs.
_NOW = {
    "sqlite": "((julianday('now') - 2440587.5) * 86400)",
    "postgresql": "CAST(extract(epoch FROM clock_timestamp()) AS double precision)",
}
_SCHEMA_LOCK = int.from_bytes(b"csoai", "big")


class StoreError(Exception):
    """What is stored cannot be served. The message is for the client."""


class Record(NamedTuple):
    id: str
    status: str
    owner: str
    age: float  # Seconds since it was touched.
    outcome: dict[str, Any]


class JobStore:
    """Every method blocks, and may be called from any thread."""

    def __init__(self, engine: sql.Engine) -> None:
        self._engine = engine
        self._now = _NOW[engine.dialect.name]
        with engine.begin() as connection:
            if engine.dialect.name == "postgresql":  # There, replicas that start together race even IF NOT EXISTS.
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
            for table in _schema.sorted_tables:
                connection.execute(sql.schema.CreateTable(table, if_not_exists=True))

    def close(self) -> None:
        self._engine.dispose()

    def answers(self) -> bool:
        """Whether the database can be reached."""
        try:
            self._read("SELECT 1 FROM csoai_jobs LIMIT 1")
        except sql.exc.SQLAlchemyError:
            return False
        return True

    def add(self, job: str, benchmark: str, owner: str) -> None:
        self._change(
            "INSERT INTO csoai_jobs (id, format, benchmark, status, owner, touched)"
            f" VALUES (:job, {FORMAT}, :benchmark, '{SCHEDULED}', :owner, {self._now})",
            job=job,
            benchmark=benchmark,
            owner=owner,
        )

    def get(self, job: str, benchmark: str) -> Record | None:
        found = self._read(
            f"SELECT format, status, owner, {self._now} - touched, outcome FROM csoai_jobs"
            " WHERE id = :job AND benchmark = :benchmark",
            job=job,
            benchmark=benchmark,
        )
        if not found:
            return None
        version, status, owner, age, outcome = found[0]
        if version != FORMAT:
            raise StoreError(f"job {job} is stored in format {version}, and this csoai-min reads {FORMAT}: upgrade it")
        return Record(job, status, owner, age, json.loads(outcome or "{}"))

    def start(self, job: str) -> bool:
        """False if the job has already ended."""
        return bool(
            self._change(f"UPDATE csoai_jobs SET status = '{IN_PROGRESS}' WHERE id = :job AND {_LIVE}", job=job)
        )

    def end(self, job: str, status: str, **outcome: Any) -> bool:
        """False if the job has already ended, in which case nothing changes."""
        return bool(
            self._change(
                f"UPDATE csoai_jobs SET status = :status, outcome = :outcome, touched = {self._now}"
                f" WHERE id = :job AND {_LIVE}",
                job=job,
                status=status,
                outcome=json.dumps(outcome),
            )
        )

    def renew(self, jobs: Collection[str]) -> set[str]:
        """Give a sign of life for these jobs. Return those that have not ended."""
        unfinished = _jobs.c.id.in_(jobs) & sql.text(_LIVE)
        with self._engine.begin() as connection:
            connection.execute(_jobs.update().where(unfinished).values(touched=sql.text(self._now)))
            return set(connection.scalars(sql.select(_jobs.c.id).where(unfinished)))

    def add_piece(self, job: str, number: int, data: bytes) -> None:
        self._change("INSERT INTO csoai_job_pieces VALUES (:job, :number, :data)", job=job, number=number, data=data)

    def pieces(self, record: Record) -> Iterator[bytes]:
        """A completed job's pieces, read one at a time. A result that is not whole raises; it is never cut short."""
        number, left = 0, record.outcome["bytes"]
        while left:
            found = self._read(
                "SELECT data FROM csoai_job_pieces WHERE job = :job AND number = :number", job=record.id, number=number
            )
            if not found or len(found[0].data) > left:
                raise StoreError(f"the stored result of job {record.id} is not whole: it has expired or is damaged")
            yield bytes(found[0].data)
            number, left = number + 1, left - len(found[0].data)

    def offer(self, job: str, digest: str) -> None:
        """Let other requests with this digest join the one that the job was made for."""
        self._change("INSERT INTO csoai_job_requests VALUES (:job, :digest, 1)", job=job, digest=digest)

    def offered(self, digest: str) -> list[str]:
        return [row.job for row in self._read("SELECT job FROM csoai_job_requests WHERE digest = :d", d=digest)]

    def join(self, job: str) -> bool:
        """False if the job's last request has been answered meanwhile."""
        return bool(
            self._change(
                "UPDATE csoai_job_requests SET waiting = waiting + 1 WHERE job = :job AND waiting > 0", job=job
            )
        )

    def leave(self, job: str) -> None:
        """One request has been answered. The last one deletes the job."""
        with self._engine.begin() as connection:
            ours = _requests.c.job == job
            connection.execute(_requests.update().where(ours).values(waiting=_requests.c.waiting - 1))
            if connection.execute(_requests.delete().where(ours, _requests.c.waiting == 0)).rowcount:
                connection.execute(_jobs.delete().where(_jobs.c.id == job))
                connection.execute(_pieces.delete().where(_pieces.c.job == job))

    def delete_benchmark(self, benchmark: str) -> None:
        """The pieces go at the next sweep."""
        self._change("DELETE FROM csoai_jobs WHERE benchmark = :benchmark", benchmark=benchmark)

    def silent(self, seconds: float) -> list[str]:
        """Unfinished jobs whose owner has given no sign of life for this long."""
        found = self._read(f"SELECT id FROM csoai_jobs WHERE {_LIVE} AND touched < {self._now} - :age", age=seconds)
        return [row.id for row in found]

    def sweep(self, ttl: float) -> None:
        """Delete the jobs that ended more than `ttl` seconds ago, and the pieces that no result will use."""
        self._change(
            f"DELETE FROM csoai_jobs WHERE {_OURS} AND NOT ({_LIVE}) AND touched < {self._now} - :ttl", ttl=ttl
        )
        self._change("DELETE FROM csoai_job_requests WHERE NOT EXISTS (SELECT 1 FROM csoai_jobs WHERE id = job)")
        self._change(
            "DELETE FROM csoai_job_pieces WHERE NOT EXISTS (SELECT 1 FROM csoai_jobs WHERE id = csoai_job_pieces.job"
            f" AND NOT ({_OURS} AND status IN ('{FAILED}', '{CANCELLED}')))"
        )

    def _change(self, statement: str, **values: Any) -> int:
        with self._engine.begin() as connection:
            return connection.execute(sql.text(statement), values).rowcount

    def _read(self, statement: str, **values: Any) -> list[Any]:
        with self._engine.connect() as connection:
            return list(connection.execute(sql.text(statement), values))
