"""The NeMo Agent Toolkit evaluator `csoai_evidence`. Importing this package does not import NAT."""
