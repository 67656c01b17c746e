"""`governance schema`: print the JSON Schema of policy.yaml."""

import argparse
from importlib.resources import files

from csoai_min import write_lines


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    write_lines(files("csoai_extras.governance").joinpath("policy.schema.json").read_text("utf-8").splitlines())
    return 0
