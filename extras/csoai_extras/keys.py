"""The documented path to the signing keys, which live in `signing`."""

from .signing.keys import SigningKey, generate_key, load_key

__all__ = ["SigningKey", "generate_key", "load_key"]
