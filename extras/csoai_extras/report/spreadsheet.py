"""CSV, for a spreadsheet: a row for each event, call and finding."""

import csv
import io
import re
from collections.abc import Iterator

from csoai_extras.report.fields import CALL_FIELDS, CHANGE_FIELDS, EVENT_FIELDS, fields_of
from csoai_extras.report.model import Report

# Where a formula could start. In many countries a spreadsheet splits a line at semicolons, so a cell may start after
# one. East Asian versions also read the full-width signs.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@＝＋－＠])""")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")


def render(report: Report) -> Iterator[bytes]:
    has_calls = report.calls or any(entry.call for entry in report.gone)
    columns = EVENT_FIELDS + (CHANGE_FIELDS if report.since else ()) + (CALL_FIELDS if has_calls else ())
    line = io.StringIO()
    writer = csv.writer(line)

    def encode(cells: list[str | float]) -> bytes:
        line.seek(0)
        line.truncate()
        writer.writerow(cells)
        return line.getvalue().encode()

    yield "\ufeff".encode() + encode(list(columns))  # Without a byte order mark, Excel does not read UTF-8.
    for entry in report.entries():
        fields = fields_of(entry, entry.details())
        yield encode([_inert(fields[name]) if name in fields else "" for name in columns])


def _inert(value: str | float) -> str | float:
    """An apostrophe makes a spreadsheet take what follows as text."""
    if not isinstance(value, str) or (value[0].isalnum() and ";" not in value) or _NEGATIVE_NUMBER.fullmatch(value):
        return value
    return _FORMULA.sub(r"\1'", value)
