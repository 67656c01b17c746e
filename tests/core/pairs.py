"""Each way in which a line can be identified: by either pair's short cut, or by the reference path alone."""

import json
from hashlib import sha256

import csoai_min
from csoai_extras import fast
from csoai_min import JsonPair, Refusal


class NoShortCut(JsonPair):
    def parse(self, line):
        raise ValueError("every line goes to the reference path")


PAIRS = list({type(pair): pair for pair in (JsonPair(), fast.PAIR)}.values())  # One, where msgspec is not installed.


def verify_every_way(files, keys):
    """The reference path's result, once each pair has given the same, down to the types of the values."""
    reference = csoai_min.verify_bytes(*files, keys, pair=NoShortCut())
    for pair in PAIRS:
        assert repr(tuple(csoai_min.verify_bytes(*files, keys, pair=pair))) == repr(tuple(reference)), pair.name
    return reference


def hold_to_the_reference(line):
    """Give a line the id that each pair would work out for it. If the pair then accepts it, so must the reference."""
    for pair in PAIRS:
        try:
            body = pair.parse(line)
            old, *_ = [body.pop(name, None) for name in csoai_min.OUTSIDE_ID]
            new = "sha256:" + sha256(pair.encode(body)).hexdigest()
            fitted = line.replace(json.dumps(old).encode(), json.dumps(new).encode(), 1)
        except Exception:
            fitted = line
        if quick := csoai_min._identify_quickly(fitted, pair):
            try:
                full = csoai_min._identify(fitted, "line")
            except Refusal as refusal:
                raise AssertionError(f"{pair.name} accepts {fitted!r}, but {refusal}") from None
            assert quick["event_id"] == full["event_id"]
            assert repr(csoai_min.judge_event(quick)) == repr(csoai_min.judge_event(full))
