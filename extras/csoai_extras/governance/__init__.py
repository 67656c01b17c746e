"""Signed governance bundles, the policies in them and their decisions, with no agent framework.

Importing this package needs only PyNaCl. Reading a policy or fetching over HTTP needs the [governance] extra.
"""

from .bundle import Governance, GovernanceError, sign_governance, verify_governance
from .decision import Decision, ProposedAction
from .policy import Policy, evaluate_action
from .ruling import NegativeControl, Ruling
from .sources import AcpSource, FileSource

__all__ = [
    "AcpSource",
    "Decision",
    "FileSource",
    "Governance",
    "GovernanceError",
    "NegativeControl",
    "Policy",
    "ProposedAction",
    "Ruling",
    "evaluate_action",
    "sign_governance",
    "verify_governance",
]
