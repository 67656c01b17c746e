"""What evidence must show for a release. `csoai-min check`, NAT and Llama Stack all judge by this package."""

from csoai_extras.expectations.differences import what_differs
from csoai_extras.expectations.judging import judge
from csoai_extras.expectations.options import OPTIONS, Expectations, read_expectations
from csoai_extras.expectations.outcome import Failure, Outcome

__all__ = ["OPTIONS", "Expectations", "Failure", "Outcome", "judge", "read_expectations", "what_differs"]
