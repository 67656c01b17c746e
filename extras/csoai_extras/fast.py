"""The core's verify functions, for the installed command and the adapters."""

from csoai_min import verify_bundle, verify_bytes, verify_dir, verify_each, verify_file

__all__ = ["verify_bundle", "verify_bytes", "verify_dir", "verify_each", "verify_file"]
