"""The dates that we agree to sign. Each names one moment, so that no reader has to guess."""

import re
from datetime import date, datetime, timezone

from csoai_min import InputError, parse_time

DATE_RULE = "must be a date such as 2027-01-31, or a time with its zone such as 2027-01-31T09:30:00Z"
_FORM = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d))?", re.ASCII)


def read_date(text: object) -> datetime | None:
    """The moment in UTC, or None. This is stricter than the core's reader, which also takes a time without a zone."""
    seconds = parse_time(text) if isinstance(text, str) and _FORM.fullmatch(text) else None
    try:
        return None if seconds is None else datetime.fromtimestamp(seconds, timezone.utc)
    except (ValueError, OverflowError, OSError):  # In UTC, it lies outside the years 1 to 9999.
        return None


def utc_text(when: str | date, name: str) -> str:
    """A date or time as UTC text, to the millisecond. Raises InputError, which calls it `name`."""
    moment = read_date(when.isoformat() if isinstance(when, date) else when)
    if moment is None:
        raise InputError(f"{name} {DATE_RULE}, and not {str(when)[:80]!r}")
    return moment.isoformat(timespec="milliseconds").replace(".000", "").replace("+00:00", "Z")
