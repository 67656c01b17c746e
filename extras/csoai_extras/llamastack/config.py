"""The provider's `config:` block."""

import os
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from csoai_min import InputError, usable_cores

from .errors import starting

_Path = Annotated[str, Field(min_length=1), AfterValidator(lambda path: os.path.abspath(os.path.expanduser(path)))]
_Paths = Annotated[
    list[_Path], Field(min_length=1), BeforeValidator(lambda value: value if isinstance(value, list) else [value])
]
_Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class CsoaiConfig(BaseModel):
    # A misspelt `bundle_roots` must not fall back to the default in silence.
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    did_json: _Paths = Field(description="The pinned DID document, or a list of them.")
    bundle_roots: _Paths = Field(
        default_factory=lambda: [os.getcwd()], description="The only folders from which evidence is read."
    )
    max_concurrent_jobs: int = Field(default=2, ge=1, description="How many jobs one server runs at a time.")
    processes_per_job: int = Field(
        default=min(usable_cores(), 4), ge=1, description="How many processes may share a large job."
    )
    max_queued_jobs: int = Field(default=100, ge=0, description="How many more may wait. The next is refused.")
    max_request_bytes: int = Field(default=8 << 20, ge=1024, description="A larger request is refused unread.")
    job_timeout_seconds: _Seconds = Field(default=3600, description="A job that runs for longer fails.")
    job_ttl_seconds: _Seconds = Field(default=7 * 86400, description="How long a job is kept after it ends.")

    def __init__(self, **settings: Any) -> None:
        with starting():
            try:
                super().__init__(**settings)
            except ValidationError as error:
                faults = (f"config.{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())
                raise InputError("; ".join(faults)) from None

    @classmethod
    def sample_run_config(cls, **_: Any) -> dict[str, Any]:
        return {"did_json": "${env.CSOAI_DID_JSON:=./did.json}"}
