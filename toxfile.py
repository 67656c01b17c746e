"""Let tox find the Pythons that pyenv has installed but not selected. uv downloads any that is still missing."""

import os
from pathlib import Path

_versions = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv", "versions")
os.environ["PATH"] = os.pathsep.join([os.environ["PATH"], *map(str, sorted(_versions.glob("3.1*/bin")))])
