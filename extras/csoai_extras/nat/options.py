"""The options of the evaluator and of the middleware, and the error for one that cannot be used."""

import logging
import os
from typing import Annotated, Any, ClassVar

import click
from nat.data_models.evaluator import EvaluatorBaseConfig
from nat.data_models.middleware import MiddlewareBaseConfig
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializationInfo,
    ValidationError,
    model_serializer,
    model_validator,
)
from pydantic_core import PydanticSerializationUnexpectedValue

from csoai_extras.expectations import OPTIONS, Expectations, read_expectations
from csoai_extras.nat.command import EvalCommand
from csoai_extras.roots import Roots
from csoai_min import InputError, Keys, load_keys, printable

EVIDENCE, GOVERNANCE = "csoai_evidence", "csoai_governance"


class _BadConfig(click.ClickException):
    exit_code = 2


def refusal(component: str, reason: str) -> Exception:
    """The error that stops NAT from starting. Its commands print only click's errors without a traceback."""
    message = printable(f"{component}: {reason}")
    if click.get_current_context(silent=True) is None:
        return InputError(message)
    logging.getLogger("nat.builder.workflow_builder").addFilter(_without_traceback)
    return _BadConfig(message)


def _without_traceback(record: logging.LogRecord) -> bool:
    """NAT's builder logs a traceback for any component that fails. Our own message needs none."""
    if record.exc_info and record.exc_info[0] is _BadConfig:
        record.exc_info = None
    return True


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, (list, tuple, set, frozenset)) else [value]


# An unset ${VARIABLE} becomes empty text or None. Neither may mean the working folder, or turn something off. So no
# option takes them, and an option that is left out has the empty value as its default.
Text = Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]
OneOrMore = Annotated[list[Text], BeforeValidator(_as_list)]


class _Options(BaseModel):
    """Names the option that is wrong. NAT's own message would name only the config's section."""

    model_config = ConfigDict(extra="forbid")
    component: ClassVar[str]

    @model_validator(mode="wrap")
    @classmethod
    def _explain(cls, data: Any, validate: Any) -> Any:
        try:
            options = validate(data)
            options.finish()
        except ValidationError as error:
            raise refusal(cls.component, "; ".join(map(cls._describe, error.errors()))) from None
        except InputError as error:
            raise refusal(cls.component, str(error)) from None
        return options

    @model_serializer
    def _only_those_given(self, info: SerializationInfo) -> dict[str, Any]:
        """`nat serve` saves the config and reads it again, and must then get the same options."""
        if not isinstance(self, _Options):  # Pydantic may try each type of a union on another component's config.
            raise PydanticSerializationUnexpectedValue("not these options")
        given = {name: value for name, value in self if name in self.model_fields_set - {"type"}}
        return {"_type" if info.by_alias else "type": self.component, **given}

    def finish(self) -> None:
        """Check the options against each other, or raise InputError."""

    @classmethod
    def _describe(cls, error: Any) -> str:
        option = error["loc"][0] if error["loc"] else "config"
        if error["type"] == "extra_forbidden":
            known = ", ".join(name for name in cls.model_fields if name != "type")
            return f"there is no option {option!r} (the options are {known})"
        if error["type"] == "missing":
            return f"the option {option} is required"
        return f"{option}: {error['msg']}"


class EvidenceConfig(_Options, EvaluatorBaseConfig, name=EVIDENCE):
    """Verify signed evidence offline, and report each event's state word. It gives no score."""

    model_config = ConfigDict(extra="forbid")
    component = EVIDENCE

    did_json: OneOrMore = Field(min_length=1, description="The DID documents whose keys you trust.")
    roots: OneOrMore = Field(default=[], description="The folders inside which an item may name a batch folder.")
    release_check: bool = Field(default=False, description="Fail `nat eval` unless the expectations hold.")
    gate: bool = Field(default=False, description="An older name for `release_check`. Alone, it fails no state word.")
    fail_on: OneOrMore = Field(default=[], description="The state words that fail the release check.")
    subject: OneOrMore = Field(default=[], description="Judge only the events whose subject matches a pattern.")
    require: OneOrMore = Field(default=[], description="The subjects that must have an event.")
    max_age: Any = Field(default="", description="The greatest age of an event, such as 30d.")
    signer: OneOrMore = Field(default=[], description="The DIDs or keys that the events must come from.")

    def finish(self) -> None:
        expectations = self.expectations()
        # `nat run` and `nat serve` read the same config, and must not need the evaluator's files.
        if command := EvalCommand.current():
            self.load()  # Before NAT empties the output folder or starts the workflow.
            command.checked |= expectations is not None
            command.remove_earlier_outputs(EVIDENCE)

    def expectations(self) -> Expectations | None:
        """What the release check expects, or None if it is off. Raises InputError."""
        given = {name: getattr(self, name) for name in OPTIONS if name in self.model_fields_set}
        if "max_age" in given and self.max_age is None:
            raise InputError("max_age: it is empty")
        switches = {name: getattr(self, name) for name in ("release_check", "gate") if name in self.model_fields_set}
        if len(switches) > 1:
            raise InputError("give release_check or its older name, gate, but not both")
        expectations = read_expectations({"fail_on": []} if "gate" in switches and not given else given)
        return expectations if any((switches or given).values()) else None

    def load(self) -> tuple[Keys, Roots]:
        """Read the files and find the folders that the options name, or raise InputError."""
        for root in self.roots:
            if not os.path.isdir(root):
                raise InputError(f"roots: {root} is not a folder")
        try:
            return load_keys(*self.did_json), Roots(self.roots)
        except InputError as error:
            raise InputError(f"did_json: {error}") from None


class GovernanceConfig(_Options, MiddlewareBaseConfig, name=GOVERNANCE):
    """Judge every function of the workflow by signed governance, and record each call."""

    model_config = ConfigDict(extra="forbid")
    component = GOVERNANCE

    # NAT logs the config of a component that fails, and a URL may hold a password. So those fields have no `repr`.
    environment: Text = Field(description="Only a governance bundle signed for this environment counts.")
    bundle: Text = Field(repr=False, description="The governance bundle's file or URL, or an ACP service's URL.")
    did_json: OneOrMore = Field(min_length=1, description="The DID documents whose keys may sign the bundle.")
    trail: Text = Field(default="", description="The folder for the signed record of each call.")
    key: Text = Field(default="", description="The key file that signs the trail.")
    agent: Text = Field(default="", description="A name for this workflow in the trail.")
    keep_arguments: bool = Field(default=False, description="Record all arguments in clear.")
    state: Text = Field(default="", repr=False, description="The gate's SQLite file, or a PostgreSQL URL.")
    capability_map: dict[Text, Text] = Field(default={}, description="The name in the policy for each function.")
    ungoverned_tools: OneOrMore = Field(default=[], description="The functions that are exempt.")
    approval_seconds: int = Field(
        default=0, gt=0, description="How long a user has to answer. The default is no limit."
    )
    refresh_seconds: float = Field(default=60, ge=0, description="How long a fetched bundle is used.")
    escalate: bool = Field(default=False, description="Ask the user about the conditions of a SKILL.md.")
    accept_prose: bool = Field(default=False, description="Use a SKILL.md that holds text which is not enforced.")

    def finish(self) -> None:
        if bool(self.trail) != bool(self.key):
            raise InputError("trail and key go together: the key signs the trail")
        if (self.agent or self.keep_arguments) and not self.trail:
            raise InputError("agent and keep_arguments need a trail")
