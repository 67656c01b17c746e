"""What the first release stored must open in every later one. Never regenerate `stored/1`; add `stored/2`.

Its process was killed with one decision unsealed, one lost to a full disk, and one not yet sent.
"""

import shutil
from pathlib import Path

from csoai_extras.sealing import BatchSealer, WitnessSealer, arguments_match
from tests.sealing.support import call_ids, events, findings, ruling
from tests.sealing.witness_server import API_KEY, WitnessServer
from tests.support.evidence import KEY

STORED = Path(__file__).with_name("stored") / "1"
HEAD = "5155cb548d974845a23419ab95f67613b29dc39f0378581702c43a4d1bd31f97"


def test_a_stored_trail_is_audited_recovered_and_continued(tmp_path):
    trail = shutil.copytree(STORED / "trail", tmp_path / "trail")
    assert findings(trail, head=HEAD) == ["unsealed", "gap"]
    with BatchSealer(trail, key=KEY) as sealer:
        for name in "acd":
            sealer("lookup", ruling(call_id=name, tool_call_id=name), {"order": name})
    assert (call_ids(trail), findings(trail, head=HEAD)) == (list("abcd"), ["gap"])
    assert arguments_match(events(trail)[0], {"order": "a"}, KEY)


def test_a_stored_outbox_sends_only_what_was_pending(tmp_path):
    outbox = shutil.copytree(STORED / "outbox", tmp_path / "outbox")
    with (
        WitnessServer() as server,
        WitnessSealer(server.url, api_key=API_KEY, outbox=outbox, close_timeout=60) as sealer,
    ):
        sealer("a", ruling(call_id="a"), {})
    assert (server.tools(), sealer.status()) == (["c"], (2, 0, 1, None))
