"""Middleware for DeepAgents and `langchain.agents.create_agent`: no tool runs unless signed governance grants it."""

from csoai_extras import require_extra
from csoai_extras.gate import GovernanceDenied

with require_extra("deepagents"):
    from .middleware import GovernanceMiddleware, build

__all__ = ["GovernanceDenied", "GovernanceMiddleware", "build"]
