"""Help for those who write a policy: describe, check, test, compare and draft one. No call is decided by this code."""
