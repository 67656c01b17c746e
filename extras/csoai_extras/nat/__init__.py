"""For NeMo Agent Toolkit: the evaluator `csoai_evidence` and the middleware `csoai_governance`.

Importing this package does not import NAT.
"""
