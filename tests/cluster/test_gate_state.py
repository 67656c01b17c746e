"""The gate's state on a real PostgreSQL server: every test of tests/gate/test_state.py, and an outage."""

import pytest

from csoai_extras.cli import main
from csoai_extras.gate import Call
from csoai_min import InputError
from tests.gate.conftest import check  # noqa: F401
from tests.gate.support import gate
from tests.gate.test_state import *  # noqa: F403
from tests.gate.test_state import DAILY, at_version, pay
from tests.governance.support import DID_JSON, ENVIRONMENT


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


def test_the_forget_command_lets_a_running_gate_go_back_and_keeps_budgets(postgres, state, capsys):
    def forget(url, environment=ENVIRONMENT):
        status = main(["governance", "forget", "--environment", environment, "--did", str(DID_JSON), "--state", url])
        printed = "".join(capsys.readouterr())
        assert postgres.password not in printed
        return status, printed

    assert pay(at_version(2, state, DAILY), 100)
    older = at_version(1, state, DAILY, refresh_seconds=0)
    status, printed = forget(state.replace(postgres.password, f"{postgres.password}-wrong"))
    assert status == 2 and "authentication failed" in printed
    assert "Nothing was forgotten" in forget(state, "another")[1]
    assert pay(older, 0).outcome == "unavailable"

    status, printed = forget(state)
    assert status == 0 and f"Forgot version 2 for {ENVIRONMENT}, in the PostgreSQL database" in printed
    assert [pay(older, n).cause for n in (0, 1)] == [None, "budget"]
    assert "older than version '1'" in pay(at_version(0, state, DAILY), 0).reason
