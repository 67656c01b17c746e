import shutil

import pytest

from tests.llamastack.gate import Gate
from tests.llamastack.support import Server
from tests.support.evidence import DID_JSON, FIXTURES, bulk_events, forge_batch


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """A server's working folder. `batches` holds the fixtures."""
    folder = tmp_path_factory.mktemp("served")
    shutil.copytree(FIXTURES / "batches", folder / "batches")
    return folder


@pytest.fixture(scope="session")
def large(home):
    """A batch that several processes share, with a result that is stored in several pieces."""
    forge_batch(home / "large", bulk_events(8000))
    return "large"


@pytest.fixture(scope="session")
def gate(tmp_path_factory):
    return Gate(tmp_path_factory.mktemp("pinned") / "did.json", DID_JSON)


@pytest.fixture(scope="session")
def server(home, gate):
    """The shipped run.yaml, unchanged."""
    with Server(home, gate.path) as running:
        yield running


@pytest.fixture
def scratch(home, tmp_path):
    """A new folder that the server may read."""
    (folder := home / tmp_path.name).mkdir()
    return folder
