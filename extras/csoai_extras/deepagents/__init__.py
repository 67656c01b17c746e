"""Middleware for DeepAgents and `langchain.agents.create_agent`: no tool runs unless signed governance grants it."""

from csoai_extras import require_extra

with require_extra("deepagents"):
    from .guard import GovernanceDenied
    from .middleware import GovernanceMiddleware, build

__all__ = ["GovernanceDenied", "GovernanceMiddleware", "build"]
