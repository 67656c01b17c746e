"""Find the database for jobs. It is the one that holds the benchmarks, so servers that share those share their jobs."""

from pathlib import Path
from typing import Any

from llama_stack.core.storage.datatypes import StorageConfig
from sqlalchemy import URL, Engine, create_engine, event

from csoai_min import InputError

_PATIENCE = 10  # Seconds to wait for a lock, a connection or a silent server.


def open_database(storage: StorageConfig) -> Engine:
    """Where benchmarks are in Redis or MongoDB, jobs go to the SQL database that every stack has for conversations."""
    for store in filter(None, [storage.stores.metadata, storage.stores.conversations]):
        backend: Any = storage.backends[store.backend]
        if backend.type.endswith("_postgres"):
            return _postgres(backend)
        if backend.type.endswith("_sqlite") and not backend.db_path.startswith((":memory:", "file:")):
            path = Path(backend.db_path).expanduser()
            return sqlite(path.with_name(f"{path.stem}-csoai-jobs.db"))
    raise InputError("remote::csoai needs storage.stores.metadata to be an SQLite file or a PostgreSQL database")


def sqlite(path: Path) -> Engine:
    path.parent.mkdir(parents=True, exist_ok=True)
    engine = create_engine(
        URL.create("sqlite", database=str(path.absolute())), connect_args={"timeout": _PATIENCE}, hide_parameters=True
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        # Readers never wait for a writer. A power cut can lose the newest jobs, but cannot leave one half written.
        connection.executescript("PRAGMA page_size=16384; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")

    return engine


def _postgres(backend: Any) -> Engine:
    url = URL.create("postgresql+psycopg2", backend.user, backend.password, backend.host, int(backend.port), backend.db)
    options = {
        "sslmode": getattr(backend, "ssl_mode", None),
        "sslrootcert": getattr(backend, "ca_cert_path", None),
        "connect_timeout": _PATIENCE,
        "tcp_user_timeout": _PATIENCE * 1000,
    }
    return create_engine(url, connect_args=options, pool_pre_ping=True, hide_parameters=True)
