from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public():
    """Other people's real files. They lie beside the checkout and are never copied into it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "public"
    if not folder.is_dir():
        pytest.skip("the third-party files in ../shared/public are not beside this checkout")
    return folder
