"""The Jinja2 set-up of the HTML and XML formats. Every value is escaped unless a template says otherwise."""

from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import msgspec

from csoai_extras import require_extra
from csoai_extras.report.text import count, cut, utc
from csoai_min import __version__

with require_extra("report"):
    import jinja2


def template_text(name: str) -> str:
    return (files("csoai_extras.report") / "templates" / name).read_text(encoding="utf-8")


def render_template(name: str, **values: Any) -> Iterator[bytes]:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(template_text),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"counted": count, "cut": cut, "utc": utc, "moment": _moment, "number": "{:,}".format}
    environment.policies["json.dumps_function"] = lambda value, **_: msgspec.json.encode(value).decode()
    stream = environment.get_template(name).stream(values, version=__version__)
    stream.enable_buffering(200)
    return (text.encode() for text in stream)


def _moment(seconds: float | None) -> str:
    return "no date" if seconds is None else utc(seconds).replace("T", " ").removesuffix("Z")
