"""Evidence for tests. `forge_batch` signs whatever it is given, so that tests can sign what `sign` refuses."""

import json
import random
from hashlib import sha256
from pathlib import Path

from csoai_extras.signing import envelope, load_key
from csoai_min import BATCH_FILES, id_bytes, load_keys

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "fixtures"
DID_JSON = FIXTURES / "did.json"
KEY_FILE = FIXTURES / "test-key.json"
KEY = load_key(KEY_FILE)
KEYS = load_keys(DID_JSON)
FIVE_RESULTS = ["CONSISTENT", "DIVERGENT", "UNMEASURED", "INVALID", "UNVERIFIABLE_KEY"]
ABSENT = object()
BULK_KINDS = ("usual", "long", "numbers", "non-latin", "deep", "irregular")


def event(**changes):
    """A CONSISTENT event with its id. A change replaces a member, or removes it if it is ABSENT."""
    members = {
        "schema": "csoai.evidence-event/0.1",
        "subject": {"kind": "mcp_server", "locator": "https://tools.example.org/mcp"},
        "claim": {"text": "It lists 3 tools.", "read_at": "2027-01-01T00:00:00Z"},
        "method": {"id": "count-tools", "version": "1", "holder": "third_party:tests"},
        "declared": {"tools": 3},
        "observed": {"tools": 3},
        "state": "CONSISTENT",
        "value": None,
        "negative_control": {"id": "hide-one-tool", "expected": "DIVERGENT", "got": "DIVERGENT"},
        "limits": ["Made up for a test."],
        "supersedes": None,
        "signature": None,
        "anchors": {"ots": "none"},
        "event_id": None,
        **changes,
    }
    members = {name: value for name, value in members.items() if value is not ABSENT}
    if "event_id" not in changes:
        members["event_id"] = "sha256:" + sha256(id_bytes(members)).hexdigest()
    return members


def line_of(event):
    """An event's line in the layout that the issuer writes."""
    return json.dumps(event, sort_keys=True, ensure_ascii=False).encode() + b"\n"


def forge_files(events=(), *, raw=None, key=KEY, events_file=None, **members):
    """A batch as (batch, signed, events) bytes. `raw` replaces the events' bytes; the rest overrides batch.json."""
    ids, lines = [], []
    for item in events:
        ids.append(item["event_id"])
        lines.append(line_of(item) if raw is None else b"")
    data = b"".join(lines) if raw is None else raw
    described = {
        "name": "events.jsonl",
        "sha256": sha256(data).hexdigest(),
        "n_events": len(ids),
        **(events_file or {}),
    }
    record = {"schema": "csoai.evidence-batch/0.1", "events_file": described, "event_ids": ids, **members}
    batch = json.dumps({name: value for name, value in record.items() if value is not ABSENT}, indent=1).encode()
    return batch, envelope(batch, key), data


def forge_batch(folder, events=(), **options):
    """`forge_files`, written to a folder."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in zip(BATCH_FILES, forge_files(events, **options), strict=True):
        (folder / name).write_bytes(data)
    return folder


def bundle_of(files, event_id):
    """A NAT bundle from the result of `forge_files`."""
    return dict(zip(("batch", "signed", "events", "event_id"), [*map(bytes.decode, files), event_id], strict=True))


def bulk_events(count, kind="usual", seed=0):
    """Distinct, seeded events. The usual kind is about 1 kB, with floats and accented text."""
    chance = random.Random(seed)
    for number in range(count):
        state = chance.choice(["CONSISTENT"] * 6 + ["DIVERGENT", "PARTIAL", "UNMEASURED"])
        text = f"Le serveur n° {number} déclare {chance.randrange(40)} outils, vérifiés à Zürich et à São Paulo."
        observed = {
            "tools": chance.randrange(40),
            "latency_ms": round(chance.uniform(1, 900), 1),
            "rate": chance.random(),
        }
        if number % 10 == 0:
            observed["p"] = chance.random() * 1e-6
        if kind == "long":
            observed["transcript"] = [f'Turn {turn}: "{text}"\n' * 5 for turn in range(100)]
        elif kind == "numbers":
            observed["samples"] = [chance.random() * 10 ** chance.randrange(-8, 8) for _ in range(100)]
            observed["counts"] = [chance.randrange(10**6) for _ in range(100)]
        elif kind == "non-latin":
            text = f"サーバー{number}は、ツールを公開しています。Сервер проверен，الخادم متاح 🙂" * 3
            observed |= {"地域": "東京", "πηγή": "μητρώο"}
        elif kind == "deep":
            for _ in range(40):
                observed = {"step": [observed]}
        elif kind == "irregular":
            names = [f"tool_{chance.randrange(10**4)}" for _ in range(chance.randrange(8))]
            observed |= {name: chance.choice([None, [1] * chance.randrange(4), {"note": 'a "b"\n'}]) for name in names}
        yield event(
            subject={"kind": "mcp_server", "locator": f"https://s{number}.example.org/mcp", "declared_by": "registre"},
            claim={
                "text": text,
                "read_at": "2027-01-01T00:00:00Z",
                "source_url": f"https://registry.example.org/servers/{number}",
                "source_sha256": chance.randbytes(32).hex(),
            },
            method={"id": "count-tools", "version": "1", "holder": "third_party:tests", "code_sha256": None},
            declared={"tools": chance.randrange(40), "région": "Île-de-France"},
            observed=observed,
            state=state,
            value=None if state == "UNMEASURED" else round(chance.random(), 4),
            limits=["Une seule lecture, à un instant donné.", "Made up for a benchmark."],
            maintenance=None,
        )
