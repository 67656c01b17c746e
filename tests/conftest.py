from pathlib import Path
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_state_folder(tmp_path_factory, monkeypatch):
    """A gate remembers versions and approvals under the user's state folder. No test may see another's."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / f"state-{uuid4().hex}"))


@pytest.fixture(scope="session")
def public():
    """Other people's real files. They lie beside the checkout and are never copied into it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "public"
    if not folder.is_dir():
        pytest.skip("the third-party files in ../shared/public are not beside this checkout")
    return folder
