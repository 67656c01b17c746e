"""The dates that we agree to sign. Each names one moment, so that no reader has to guess."""

import re
from datetime import date, datetime, timezone

from csoai_min import InputError

DATE_RULE = "must be a date such as 2027-01-31, or a time with its zone such as 2027-01-31T09:30:00Z"
_FORM = re.compile(r"(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d)?)(?:(?<=:\d\d:\d\d)\.(\d+))?(Z|[+-]\d\d:\d\d))?")


def read_date(text: object) -> datetime | None:
    """The moment in UTC, or None if the text is not in ISO 8601 form. A date alone means the start of that day."""
    if not (isinstance(text, str) and text.isascii() and (match := _FORM.fullmatch(text))):
        return None
    day, clock, fraction, zone = match.groups("")
    try:
        moment = datetime.fromisoformat(f"{day}T{clock or '00:00'}{zone.strip('Z') or '+00:00'}")
        return moment.replace(microsecond=int(fraction[:6].ljust(6, "0"))).astimezone(timezone.utc)
    except (ValueError, OverflowError):
        return None


def utc_text(when: str | date, name: str) -> str:
    """A date or time as UTC text, to the millisecond. Raises InputError, which calls it `name`."""
    moment = read_date(when.isoformat() if isinstance(when, date) else when)
    if moment is None:
        raise InputError(f"{name} {DATE_RULE}, and not {str(when)[:80]!r}")
    return moment.isoformat(timespec="milliseconds").replace(".000", "").replace("+00:00", "Z")
