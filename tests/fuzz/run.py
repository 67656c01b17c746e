"""Fuzz one of our readers with atheris: `python -m tests.fuzz.run TARGET --seconds 600`.

A target is a module `fuzz_TARGET.py` here, with `SEEDS` and a `check(data)` that raises on a fault.
"""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path

import atheris

TARGETS = sorted(path.stem.removeprefix("fuzz_") for path in Path(__file__).parent.glob("fuzz_*.py"))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz.run")
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=600)
    arguments = parser.parse_args()
    with atheris.instrument_imports(include=["csoai_min", "csoai_extras", "yaml"]):
        target = importlib.import_module(f"tests.fuzz.fuzz_{arguments.target}")
    corpus = Path(tempfile.mkdtemp(prefix=f"fuzz-{arguments.target}-"))
    for number, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = [f"-max_total_time={arguments.seconds}", "-timeout=60", "-max_len=8192", f"-artifact_prefix={corpus}/"]
    atheris.Setup([sys.argv[0], str(corpus), *options], target.check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
