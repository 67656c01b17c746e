"""An agent's decisions become signed evidence, and `audit` reads it back.

`WitnessSealer` needs the [governance] extra. The sealers need POSIX file locks; `audit` does not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .auditor import Audit, Finding, audit
    from .base import Sealers
    from .batch import BatchSealer
    from .records import arguments_match
    from .witness import WitnessSealer, WitnessStatus

__all__ = ["Audit", "BatchSealer", "Finding", "Sealers", "WitnessSealer", "WitnessStatus", "arguments_match", "audit"]

_MODULES = {
    "Audit": "auditor",
    "BatchSealer": "batch",
    "Finding": "auditor",
    "Sealers": "base",
    "WitnessSealer": "witness",
    "WitnessStatus": "witness",
    "arguments_match": "records",
    "audit": "auditor",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import on first use, so that each name needs only its own dependencies."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)
