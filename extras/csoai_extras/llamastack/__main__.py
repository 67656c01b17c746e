"""Print where a shipped file is installed: `llama stack run "$(python -m csoai_extras.llamastack)"`."""

import argparse
from pathlib import Path

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m csoai_extras.llamastack", description="Print a shipped file's path.")
    parser.add_argument("name", nargs="?", default="run.yaml", choices=["run.yaml", "providers.d"])
    print(Path(__file__).resolve().with_name(parser.parse_args().name))
