import tempfile
from pathlib import Path

import pytest

from tests.cluster.programs import Kubernetes, Postgres


@pytest.fixture(scope="session")
def postgres():
    # Not under pytest's own folder, which another user cannot enter.
    with tempfile.TemporaryDirectory(prefix="csoai-postgres-") as folder:
        database = Postgres(Path(folder))
        try:
            database.start()
            yield database
        finally:
            database.stop()


@pytest.fixture(scope="session")
def kubernetes(tmp_path_factory):
    cluster = Kubernetes(tmp_path_factory.mktemp("kubernetes"))
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()
