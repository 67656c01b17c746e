"""Where signed bundles come from. A source only fetches: nothing it returns is trusted yet."""

import os
from pathlib import Path

from .bundle import GovernanceError


class FileSource:
    """Read a signed bundle from a file, afresh at each call."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()

    def __call__(self, environment: str) -> bytes:
        try:
            return self._path.read_bytes()
        except OSError as error:
            raise GovernanceError(f"cannot read {self._path}: {error.strerror}") from None
