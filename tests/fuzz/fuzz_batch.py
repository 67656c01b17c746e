"""Whatever a pinned key signs as batch.json or as an event, the answer is sound and the short cut changes nothing."""

import json

import csoai_min
from csoai_extras.signing import envelope
from tests.core.pairs import PAIRS, hold_to_the_reference
from tests.support.evidence import KEY, KEYS, bulk_events, event, forge_files, line_of

BATCH, _, EVENTS = forge_files([event()], state_counts={"CONSISTENT": 1})
SEEDS = [BATCH, *(line_of(item) for kind in ("usual", "non-latin") for item in bulk_events(1, kind))]
SEEDS += [b'{"a":[1.0,1e-7,1e21,"\\u0022\\ud83d\\ude42"],"anchors":{"\\ue000":2.9514790517935283e20},"event_id":""}']
SEEDS += [b'{"event_id":"?","value":3.0,"a":[0.0000012,-0.0,1E2,0.25,{"\xef\xbc\x8c":1,"\xf0\x9f\x99\x82":"\\""}]}']


def check(data):
    result = csoai_min.verify_bytes(data, envelope(data, KEY), EVENTS, KEYS)
    assert "verifier failed" not in result.reason, result.reason
    assert not result or json.loads(data)["event_ids"] == [event()["event_id"]]

    hold_to_the_reference(data.replace(b"\n", b" "))
    for pair in PAIRS:
        for row in csoai_min._read_block(pair, False, (1, data))[1]:
            assert row[0] in csoai_min.STATES
