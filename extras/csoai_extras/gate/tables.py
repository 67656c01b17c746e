"""The stored format of the gate's state, `csoai-min.gate-state/1`."""

import json
from hashlib import sha256

from csoai_extras import require_extra

from .claims import StateError

with require_extra("governance"):
    from sqlalchemy import Column, Connection, Double, Index, LargeBinary, MetaData, Table, Text, false

FORMAT = "csoai-min.gate-state/1"

_tables = MetaData()

stored_format = Table("csoai_gate_format", _tables, Column("format", Text, primary_key=True))

# The highest version that each pinned key has seen. `forget` sets it to null.
versions = Table(
    "csoai_gate_versions",
    _tables,
    Column("environment", Text, primary_key=True),
    Column("public_key", Text, primary_key=True),
    Column("account", Text, nullable=False),
    Column("version", Text),
    Column("content_hash", Text),
)

# The approvals that have been spent. The primary key lets each be spent once.
approvals = Table(
    "csoai_gate_approvals",
    _tables,
    Column("question", Text, primary_key=True),
    Column("at", Double, nullable=False),
)

# How much of each budget is in use. An amount is an exact fraction in text, such as 1999/100.
totals = Table(
    "csoai_gate_totals",
    _tables,
    Column("budget", Text, primary_key=True),
    Column("spent", Text, nullable=False),
)

# The charges that make up the total of an hour's or a day's budget, until they lapse.
charges = Table(
    "csoai_gate_charges",
    _tables,
    Column("budget", Text, nullable=False),
    Column("lapses", Double, nullable=False),
    Column("claim", Text, nullable=False),
    Column("amount", Text, nullable=False),
    Index("csoai_gate_charges_by_lapse", "budget", "lapses"),
)

# The tools allowed so far in each run that can be resumed.
run_tools = Table(
    "csoai_gate_run_tools",
    _tables,
    Column("run", Text, nullable=False, index=True),
    Column("claim", Text, nullable=False),
    Column("tool", LargeBinary, nullable=False),
)


def prepare(connection: Connection) -> None:
    """Create the tables if they are new. Raises StateError for another format, or if they cannot be written."""
    stored_format.create(connection, checkfirst=True)
    found = connection.scalar(stored_format.select())
    if found is None:
        _tables.create_all(connection)
        connection.execute(stored_format.insert(), {"format": FORMAT})
    elif found != FORMAT:
        raise StateError(f"it has the format {found!r}, which this release does not know")
    for table in _tables.sorted_tables:  # This deletes nothing, and fails now if a later write would be refused.
        connection.execute(table.delete().where(false()))


def row_key(*names: str) -> str:
    """A key for a row. Others choose these names, and PostgreSQL can index neither long text nor a NUL."""
    return sha256(json.dumps(names).encode()).hexdigest()
