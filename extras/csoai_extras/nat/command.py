"""The `nat eval` command that we are running in, and its exit status.

The gate acts when the command closes, after NAT has written and uploaded its files. NAT's own hook, `custom_scripts`,
cannot serve: NAT skips it, and exits 0, when the dataset is empty or the script's path is wrong.
"""

import sys
from collections.abc import Callable

import click

from csoai_min import InputError, printable

_SHOWN = 20


class EvalCommand:
    """A gated command passes only if an evaluator was built and every check finds nothing."""

    def __init__(self) -> None:
        self.gated = False
        self.checks: list[Callable[[], list[str]]] = []  # One for each evaluator that was built.

    @classmethod
    def current(cls) -> "EvalCommand | None":
        """None in NAT's other commands, and under its Python API."""
        context = click.get_current_context(silent=True)
        if context is None or context.info_name != "eval" or "skip_workflow" not in context.params:
            return None
        if __name__ not in context.meta:
            context.meta[__name__] = cls()
            context.call_on_close(context.meta[__name__]._close)
        command: EvalCommand = context.meta[__name__]
        return command

    def _close(self) -> None:
        error = sys.exc_info()[1]
        if not self.gated or not isinstance(error, (type(None), SystemExit, click.exceptions.Exit)):
            return  # An error on its way out fails the command already, and says why. An exit might have status 0.
        failures = [failure for check in self.checks for failure in check()]
        if not self.checks:
            failures = ["nothing was evaluated: there is no dataset, it is empty, or NAT dropped every row"]
        if failures:
            more = [f"and {len(failures) - _SHOWN:,} more, listed in the output file"] if failures[_SHOWN:] else []
            lines = ["the evidence gate failed", *failures[:_SHOWN], *more]
            raise click.ClickException("\n  ".join(map(printable, lines)))


class _BadConfig(click.ClickException):
    exit_code = 2


def refuse_config(reason: str) -> Exception:
    """The error to raise for an unusable option. `nat eval` prints only click's errors without a traceback."""
    message = printable(f"csoai_evidence: {reason}")
    return _BadConfig(message) if EvalCommand.current() else InputError(message)
