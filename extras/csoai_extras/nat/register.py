"""The `nat.components` entry point, and the evaluator's options.

Every NAT command loads this module, even where the [nat] extra is absent. So it imports only what any
nvidia-nat-core has: not `nat.plugins.eval`, and not `nat.plugin_api`, which older releases lack.
"""

import os
from collections.abc import AsyncIterator
from typing import Annotated, Any

from csoai_extras import require_extra
from csoai_extras.roots import Roots
from csoai_min import INVALID, STATES, UNVERIFIABLE_KEY, InputError, Keys, load_keys

with require_extra("nat"):
    from nat.builder.evaluator import EvaluatorInfo
    from nat.cli.register_workflow import register_evaluator
    from nat.data_models.evaluator import EvaluatorBaseConfig
    from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

    from csoai_extras.nat.command import EvalCommand, refuse_config


def _as_texts(value: Any) -> Any:
    values = value if isinstance(value, (list, tuple)) else [value]
    return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in values]


# An unset ${VARIABLE} becomes empty text, which as a path would mean the whole working folder.
OneOrMore = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_as_texts)]


class EvidenceConfig(EvaluatorBaseConfig, name="csoai_evidence"):
    """Verify signed evidence offline, and report each event's state word. It gives no score."""

    model_config = ConfigDict(extra="forbid")

    did_json: OneOrMore = Field(min_length=1, description="The DID documents whose keys you trust.")
    roots: OneOrMore = Field(default=[], description="The folders inside which an item may name a batch folder.")
    gate: bool = Field(default=False, description="Fail `nat eval` when an item is not VALID or was dropped.")
    fail_on: OneOrMore = Field(default=[], description="State words that fail the gate too. Implies `gate`.")

    @field_validator("fail_on")
    @classmethod
    def _state_words(cls, words: list[str]) -> list[str]:
        for word in words:
            if word not in (*STATES, INVALID, UNVERIFIABLE_KEY):  # The last two fail anyway, but are natural to list.
                raise ValueError(f"{word!r} is not one of {', '.join(STATES)}")
        return words

    @model_validator(mode="wrap")
    @classmethod
    def _check(cls, data: Any, validate: Any) -> "EvidenceConfig":
        try:
            config: EvidenceConfig = validate(data)
        except ValidationError as error:  # NAT's own message would name only the section, `eval`.
            raise refuse_config("; ".join(map(cls._describe, error.errors()))) from None
        if config.fail_on and "gate" not in config.model_fields_set:
            config.gate = True
        # `nat run` and `nat serve` read the same config, and must not need the evaluator's files.
        if command := EvalCommand.current():
            config.load()  # Before NAT empties the output folder or starts the workflow.
            command.gated |= config.gate
        return config

    @classmethod
    def _describe(cls, error: Any) -> str:
        option = error["loc"][0] if error["loc"] else "config"
        if error["type"] == "extra_forbidden":
            known = ", ".join(name for name in cls.model_fields if name != "type")
            return f"there is no option {option!r} (the options are {known})"
        if error["type"] == "missing":
            return f"the option {option} is required"
        return f"{option}: {error['msg'].removeprefix('Value error, ')}"

    def load(self) -> tuple[Keys, Roots]:
        """Read the files and find the folders that the options name."""
        for root in self.roots:
            if not os.path.isdir(root):
                raise refuse_config(f"roots: {root} is not a folder")
        try:
            return load_keys(*self.did_json), Roots(self.roots)
        except InputError as error:
            raise refuse_config(f"did_json: {error}") from None


@register_evaluator(config_type=EvidenceConfig)  # type: ignore[untyped-decorator]
async def build(config: EvidenceConfig, builder: object) -> AsyncIterator[EvaluatorInfo]:
    with require_extra("nat"):
        from csoai_extras.nat.evaluator import Evaluator
        from csoai_extras.nat.gate import Gate
        from csoai_extras.nat.run import Run

    run = Run.current()
    gate = await Gate.open(config.fail_on, run, config) if config.gate else None
    if command := EvalCommand.current():
        command.checks.append(gate.final_failures if gate else list)
    evaluator = Evaluator(*config.load(), run, gate)
    info: Any = EvaluatorInfo(config=config, description="Verifies signed evidence and reports its state words.")
    info.evaluate_fn = evaluator.evaluate
    if run is None:  # In a run NAT would prefer this lane, and convert every trajectory only for us to ignore it.
        info.evaluate_atif_fn = evaluator.evaluate_atif
    yield info
