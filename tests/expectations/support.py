from datetime import datetime, timezone

from csoai_extras.expectations import judge, read_expectations
from csoai_extras.signing.keys import SigningKey
from csoai_min import load_keys, verify_bytes
from tests.support.evidence import ABSENT, DID_JSON, KEY, event, forge_files

NOW = datetime(2027, 6, 1, tzinfo=timezone.utc).timestamp()
FRESH, OLD = "2027-05-31T23:00:00Z", "2020-01-01T00:00:00Z"
OTHER = SigningKey("did:web:other.invalid#key", bytes(32))
KEYS = load_keys(DID_JSON, OTHER.did_document())


def about(subject, state="CONSISTENT", read_at=FRESH, corrects=None, text="A claim.", **changes):
    return event(
        subject={"kind": "package", "locator": subject},
        claim={"text": text} | ({} if read_at is ABSENT else {"read_at": read_at}),
        state=state,
        supersedes=corrects and {"event_id": corrects["event_id"]},
        **changes,
    )


def batch(*events, as_of=FRESH, key=KEY):
    result = verify_bytes(*forge_files(events, as_of=as_of, key=key), KEYS)
    assert result, result.reason
    return result


def outcome(*results, context=(), **options):
    return judge(read_expectations(options), results, context=context, now=NOW)


def failed(*results, **options):
    """The expectations that do not hold."""
    return sorted({failure.expectation for failure in outcome(*results, **options).failures})
