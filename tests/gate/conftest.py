import pytest

from tests.gate.support import in_loop, in_thread


@pytest.fixture(params=[in_thread, in_loop])
def check(request):
    return request.param


@pytest.fixture
def state(tmp_path):
    """tests/cluster runs the tests of test_state.py again, with a PostgreSQL URL here."""
    return str(tmp_path / "gate.sqlite")
