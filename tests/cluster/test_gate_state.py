"""The gate's state on a real PostgreSQL server: every test of tests/gate/test_state.py, and an outage."""

import pytest

from csoai_extras.gate import Call
from csoai_min import InputError
from tests.gate.conftest import check  # noqa: F401
from tests.gate.support import gate
from tests.gate.test_state import *  # noqa: F403
from tests.gate.test_state import DAILY


@pytest.fixture
def state(postgres):
    return f"postgresql://{postgres.user}:{postgres.password}@127.0.0.1:{postgres.port}/{postgres.database()}"


def test_calls_are_denied_while_the_server_is_down_and_no_longer(postgres, state, caplog):
    subject, call = gate(DAILY, state=state), Call("pay", {"n": 50})
    assert subject.check(call)
    postgres.stop()
    try:
        assert subject.check(call).cause == "state"
        with pytest.raises(InputError, match="cannot keep the gate's state in the PostgreSQL database") as error:
            gate(DAILY, state=state)
    finally:
        postgres.start()
    assert [subject.check(call).cause for _ in range(2)] == [None, "budget"]
    assert postgres.password not in caplog.text + str(error.value)


def test_a_role_that_can_only_read_is_refused_at_start(postgres, state):
    gate(state=state)
    postgres.query(state.rpartition("/")[2], "CREATE ROLE reader LOGIN PASSWORD 'reader' IN ROLE pg_read_all_data")
    with pytest.raises(InputError, match="permission denied"):
        gate(state=state.replace(f"{postgres.user}:{postgres.password}", "reader:reader"))
