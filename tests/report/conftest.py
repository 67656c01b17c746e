import pytest

from tests.report.example import make_evidence, make_trail


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """A folder with `november`, `december` and `trail`. Tests must not change it."""
    folder = tmp_path_factory.mktemp("example")
    make_evidence(folder)
    make_trail(folder / "trail")
    return folder
