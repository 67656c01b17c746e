import pytest

from csoai_extras.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a `governance` command in an empty folder, and give its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        try:
            status = main(["governance", *map(str, words)])
        except SystemExit as exit:
            status = exit.code
        return status, "".join(capsys.readouterr())

    return run
