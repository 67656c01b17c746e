"""The `remote::csoai` eval provider for Llama Stack.

The verifying child process imports this package too, so nothing heavy is imported until the stack asks for it.
"""

from typing import TYPE_CHECKING, Any

from csoai_extras import require_extra

with require_extra("llamastack"):
    import llama_stack  # noqa: F401  (The package's own module is empty, so this costs nothing.)

if TYPE_CHECKING:
    from .adapter import CsoaiEval
    from .config import CsoaiConfig


async def get_adapter_impl(config: "CsoaiConfig", deps: dict[Any, Any]) -> "CsoaiEval":
    """Llama Stack's entry point."""
    from .adapter import CsoaiEval
    from .errors import starting

    with starting():
        return await CsoaiEval.create(config, deps)
