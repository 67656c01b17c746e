"""`csoai-min report`: verified evidence and trails, for people and for other tools.

`reading` fills the one model in `model`, and each format has a module with `render(report)`, which yields bytes.
"""

from csoai_extras import require_extra

with require_extra("report"):
    import msgspec  # noqa: F401
