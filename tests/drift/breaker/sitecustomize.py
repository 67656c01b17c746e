"""Break one upstream module as it is imported, in every process that has this folder on PYTHONPATH.

DRIFT_BREAK holds JSON: `module`, the source text `old` to replace with `new`, and a file `mark` to touch once done.
Nothing on disk changes, and no bytecode is read or written for that module.
"""

import json
import os
from importlib.machinery import SourceFileLoader
from pathlib import Path

BREAK = json.loads(os.environ["DRIFT_BREAK"])
_get_code = SourceFileLoader.get_code


def get_code(self, name):
    if name != BREAK["module"]:
        return _get_code(self, name)
    source = self.get_source(name)
    if BREAK["old"] in source:
        Path(BREAK["mark"]).touch()
    return self.source_to_code(source.replace(BREAK["old"], BREAK["new"]), self.path)


SourceFileLoader.get_code = get_code
