"""Whatever a pinned key signs as batch.json or as an event, the answer is sound and the short cut changes nothing."""

import contextlib
import json
from hashlib import sha256

import csoai_min
from csoai_extras.signing import envelope
from tests.support.evidence import KEY, KEYS, bulk_events, event, forge_files, line_of

BATCH, _, EVENTS = forge_files([event()], state_counts={"CONSISTENT": 1})
SEEDS = [BATCH, *(line_of(item) for kind in ("usual", "non-latin") for item in bulk_events(1, kind))]
SEEDS += [b'{"a":[1.0,1e-7,1e21,"\\u0022\\ud83d\\ude42"],"anchors":{"\\ue000":2.9514790517935283e20},"event_id":""}']


def check(data):
    result = csoai_min.verify_bytes(data, envelope(data, KEY), EVENTS, KEYS)
    assert "verifier failed" not in result.reason, result.reason
    assert not result or json.loads(data)["event_ids"] == [event()["event_id"]]

    # A fuzzer cannot guess a digest, so the line is given the one that the short cut would work out for it.
    line = data.replace(b"\n", b" ")
    with contextlib.suppress(Exception):
        body = csoai_min._scan(line.decode(), 0)[0]
        old, *_ = (body.pop(name, None) for name in csoai_min.OUTSIDE_ID)
        new = "sha256:" + sha256(csoai_min._spell_quickly(body).encode()).hexdigest()
        line = line.replace(json.dumps(old).encode(), json.dumps(new).encode(), 1)
    if quick := csoai_min._identify_quickly(line):
        full = csoai_min._identify(line, "line")
        assert (quick[0], csoai_min.judge_event(quick[1])) == (full[0], csoai_min.judge_event(full[1]))
    for row in csoai_min._read_block(False, (1, data))[1] + csoai_min._read_block(False, (1, line))[1]:
        assert row[0] in csoai_min.STATES
