"""Run the benchmarks and print Markdown tables: `python -m benchmarks [AREA...]`."""

import argparse
import importlib
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

AREAS = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))


def duration(seconds):
    if seconds is None:
        return ""
    units = ((1, "s"), (1e-3, "ms"), (1e-6, "µs"))
    scale, unit = next((pair for pair in units if abs(seconds) >= pair[0]), (1e-9, "ns"))
    return f"{float(f'{seconds / scale:.3g}'):g} {unit}"


def row(figure):
    ratio = f"{figure.peer_seconds / figure.seconds:.2f}x" if figure.peer_seconds else ""
    memory = " against ".join(f"{mib:,.0f}" for mib in (figure.mib, figure.peer_mib) if mib)
    note = "; ".join(filter(None, [memory and f"{memory} MiB", figure.note]))
    times = [duration(figure.seconds), figure.peer, duration(figure.peer_seconds), ratio]
    return "| " + " | ".join([figure.interface, figure.input, *times, note]) + " |"


def run_area(area):
    print(f"\n## {area}\n\n| Interface | Input | Ours | Beside | Theirs | Ratio | Notes |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as work:
        os.environ["XDG_STATE_HOME"] = str(Path(work, "state"))
        for figure in importlib.import_module(f"benchmarks.bench_{area}").run(Path(work)):
            print(row(figure), flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"any of {', '.join(AREAS)}; all by default")
    areas = parser.parse_args().areas or AREAS
    if len(areas) == 1:
        print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, {os.cpu_count()} cores")
        return run_area(*areas)
    # A process for each, since threads that one area leaves behind would turn the core's pool off for the next.
    for area in areas:
        subprocess.run([sys.executable, "-m", "benchmarks", area], check=True)
    return None


if __name__ == "__main__":
    main()
