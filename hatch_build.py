"""Ship the core's types. `py.typed` cannot mark a lone module, so the wheel holds it again as a stub package."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CoreStubs(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # A checker then reads the source itself, and a copy would go stale.
            return
        self._folder = TemporaryDirectory()
        stub = Path(self._folder.name, "__init__.pyi")
        stub.write_bytes(Path(self.root, "csoai_min.py").read_bytes())
        build_data["force_include"][str(stub)] = "csoai_min-stubs/__init__.pyi"
