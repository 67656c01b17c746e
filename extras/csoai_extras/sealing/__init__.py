"""An agent's decisions become signed evidence, and `audit` reads it back.

`WitnessSealer` needs the [governance] extra. The sealers need POSIX file locks; `audit` does not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .arguments import arguments_match as arguments_match
    from .arguments import result_matches as result_matches
    from .auditor import audit as audit
    from .base import Sealers as Sealers
    from .batch import BatchSealer as BatchSealer
    from .findings import Audit as Audit
    from .findings import Finding as Finding
    from .record import Ending as Ending
    from .record import Record as Record
    from .survey import find_trails as find_trails
    from .witness import WitnessSealer as WitnessSealer
    from .witness import WitnessStatus as WitnessStatus

_MODULES = {
    "Audit": "findings",
    "BatchSealer": "batch",
    "Ending": "record",
    "Finding": "findings",
    "Record": "record",
    "Sealers": "base",
    "WitnessSealer": "witness",
    "WitnessStatus": "witness",
    "arguments_match": "arguments",
    "audit": "auditor",
    "find_trails": "survey",
    "result_matches": "arguments",
}

if not TYPE_CHECKING:
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> Any:
        """Import on first use, so that each name needs only its own dependencies."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)
