"""What Llama Stack imports for `module: csoai_extras.llamastack`."""

from importlib.resources import files

import yaml
from llama_stack_api import Api, RemoteProviderSpec

PROVIDER_TYPE = "remote::csoai"


def get_provider_spec() -> RemoteProviderSpec:
    description = files("csoai_extras.llamastack") / "providers.d/remote/eval/csoai.yaml"
    return RemoteProviderSpec(api=Api.eval, provider_type=PROVIDER_TYPE, **yaml.safe_load(description.read_bytes()))
