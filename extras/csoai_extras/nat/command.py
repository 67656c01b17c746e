"""The `nat eval` command that we are running in, and its exit status.

The release check acts when the command closes, after NAT has written and uploaded its files. NAT's own hook,
`custom_scripts`, cannot serve: NAT skips it, and exits 0, when the dataset is empty or the script's path is wrong.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from csoai_min import printable


class EvalCommand:
    """With the release check on, the command passes only if an evaluator was built and every check finds nothing."""

    def __init__(self, parameters: dict[str, Any]) -> None:
        self._parameters = parameters
        self.checked = False
        self.checks: list[Callable[[], list[str]]] = []  # One for each evaluator that was built.

    @classmethod
    def current(cls) -> "EvalCommand | None":
        """None in NAT's other commands, and under its Python API."""
        context = click.get_current_context(silent=True)
        if context is None or context.info_name != "eval" or "skip_workflow" not in context.params:
            return None
        if __name__ not in context.meta:
            context.meta[__name__] = cls(context.params)
            context.call_on_close(context.meta[__name__]._close)
        command: EvalCommand = context.meta[__name__]
        return command

    def remove_earlier_outputs(self, evaluator_type: str) -> None:
        """Remove what an earlier run wrote for these evaluators, so that a run which is cut short leaves no pass.

        NAT would read the dataset and build the workflow before it shows an evaluator the output folder, and either
        can take long or fail. So the folder is read from the config file here.
        """
        from nat.cli.cli_utils.config_override import LayeredConfig
        from nat.data_models.evaluate_config import EvalGeneralConfig
        from nat.utils.io.yaml_tools import yaml_load

        config = LayeredConfig(yaml_load(self._parameters["config_file"]))
        for path, value in self._parameters["override"]:
            config.set_override(path, value)
        section = config.get_effective_config().get("eval", {})
        with suppress(ValueError, OSError):  # NAT reports a bad `general`, and the release check an unwritten file.
            given = section.get("general") or {}
            general = EvalGeneralConfig(**{name: given[name] for name in ("output", "output_dir") if name in given})
            if general.output and general.output.job_management.append_job_id_to_output_dir:
                return  # Each run has a new folder.
            for name, options in section.get("evaluators", {}).items():
                if str(options.get("_type", options.get("type"))).rpartition("/")[2] == evaluator_type:
                    (general.output_dir / f"{name}_output.json").unlink(missing_ok=True)

    def _close(self) -> None:
        error = sys.exc_info()[1]
        if not isinstance(error, (type(None), SystemExit, click.exceptions.Exit)):
            return  # An error on its way out fails the command already, and says why. An exit might have status 0.
        failures = [failure for check in self.checks for failure in check()]
        if not self.checks:
            failures = ["nothing was evaluated: there is no dataset, it is empty, or NAT dropped every row"]
        if failures and not self.checked:
            click.echo(f"Warning: {failures[0]}. With `release_check: true`, this would fail the command.", err=True)
        elif failures:
            raise click.ClickException("\n  ".join(map(printable, ["the release check failed", *failures])))
