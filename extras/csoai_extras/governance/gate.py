"""The documented path to the gate, which lives in `csoai_extras.gate`. Nothing in this project imports it."""

from csoai_extras.gate import Call, Gate

__all__ = ["Call", "Gate"]
