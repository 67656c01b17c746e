"""`csoai-min check` beside `csoai-min verify`, as whole processes on the same evidence."""

from datetime import datetime, timedelta, timezone

from benchmarks.harness import Figure, command, peak_mib, script, side_by_side
from csoai_extras.sealing import BatchSealer
from tests.sealing.support import ruling
from tests.support.evidence import DID_JSON, KEY, bulk_events, event, forge_batch

STRICT = ["--subject", "https://*", "--require", "https://s0.example.org/mcp", "--max-age", "30d", "--signer", KEY.did]


def date(seconds_ago):
    return f"{datetime.now(timezone.utc) - timedelta(seconds=seconds_ago):%Y-%m-%dT%H:%M:%S.%fZ}"


def dated(count, corrected=False):
    """Each event has a time of its own, which is the most work for --max-age."""
    previous = None
    for number, each in enumerate(bulk_events(count)):
        del each["event_id"]
        each["claim"]["read_at"] = date(number)
        if corrected and number % 10 == 1:
            each["supersedes"] = {"event_id": previous["event_id"]}
        yield (previous := event(**each))


def compare(label, folder, repeat):
    words = [folder, "--did", DID_JSON]
    verify, check = [script("csoai-min"), "verify", *words], [script("csoai-min"), "check", *words]
    runs = [command(*verify), command(*check, status=1), command(*check, *STRICT, status=1)]
    theirs, plain, strict = side_by_side(*runs, repeat=repeat)
    memory = peak_mib(*check), peak_mib(*verify)
    yield Figure("`csoai-min check`", label, plain, "`csoai-min verify`", theirs, *memory, note="goal: 0.83x")
    yield Figure("`csoai-min check`, every option", label, strict, "`csoai-min verify`", theirs, note="goal: 0.83x")


def run(work):
    for count, repeat in ((50_000, 5), (30, 10), (500_000, 1)):
        yield from compare(f"{count:,} events", forge_batch(work / str(count), dated(count), as_of=date(0)), repeat)
    folder = forge_batch(work / "corrected", dated(50_000, corrected=True), as_of=date(0))
    yield from compare("50,000 events, a tenth corrected", folder, 5)
    for number, each in enumerate(dated(2000)):
        forge_batch(work / "tiny" / str(number), [each], as_of=date(0))
    yield from compare("2,000 batches of one event", work / "tiny", 5)
    with BatchSealer(work / "trail", key=KEY) as sealer:
        for number in range(20_000):
            sealer("lookup", ruling("granted" if number % 100 else "denied"), {"number": number})
    yield from compare("a trail of 20,000 records", work / "trail", 5)
