"""The `nat.components` entry point.

Every NAT command loads this module, even where the [nat] extra is absent. So it imports only the options, which need
nothing that nvidia-nat-core lacks. The rest is imported when a config uses it.
"""

from collections.abc import AsyncIterator
from typing import Any

from csoai_extras import require_extra
from csoai_min import InputError

with require_extra("nat"):
    from nat.builder.evaluator import EvaluatorInfo
    from nat.cli.register_workflow import register_evaluator, register_middleware

    from csoai_extras.nat.command import EvalCommand
    from csoai_extras.nat.options import EVIDENCE, EvidenceConfig, GovernanceConfig, refusal

__all__ = ["EvidenceConfig", "GovernanceConfig"]


@register_evaluator(config_type=EvidenceConfig)  # type: ignore[untyped-decorator]
async def build_evaluator(config: EvidenceConfig, builder: object) -> AsyncIterator[EvaluatorInfo]:
    with require_extra("nat"):
        from csoai_extras.nat.evaluator import Evaluator
        from csoai_extras.nat.release_check import ReleaseCheck
        from csoai_extras.nat.run import EvalRun

    try:
        keys, roots = config.load()
    except InputError as error:
        raise refusal(EVIDENCE, str(error)) from None
    if run := EvalRun.current():
        run.remove_earlier_output(config)
    expectations = config.expectations()
    check = None if expectations is None else ReleaseCheck(expectations, run, config)
    if command := EvalCommand.current():
        command.checks.append(check.final_failures if check else list)
    evaluator = Evaluator(keys, roots, run, check)
    info: Any = EvaluatorInfo(config=config, description="Verifies signed evidence and reports its state words.")
    info.evaluate_fn = evaluator.evaluate
    if run is None:  # In a run NAT would prefer this lane, and convert every trajectory only for us to ignore it.
        info.evaluate_atif_fn = evaluator.evaluate_atif
    yield info


@register_middleware(config_type=GovernanceConfig)  # type: ignore[untyped-decorator]
async def build_middleware(config: GovernanceConfig, builder: object) -> AsyncIterator[object]:
    with require_extra("nat"):
        from csoai_extras.nat.middleware.entry import governing

    async with governing(config, builder) as entry:
        yield entry
