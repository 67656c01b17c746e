import pytest
import yaml
from llama_stack.core.datatypes import StackConfig

from csoai_extras.llamastack.config import CsoaiConfig
from tests.llamastack.support import Server, StartError
from tests.support.docs import blocks, run_page
from tests.support.evidence import DID_JSON, FIVE_RESULTS, FIXTURES, ROOT


def test_the_pages_examples_run(tmp_path):
    with Server(tmp_path, DID_JSON) as server:
        run_page("docs/llamastack.md", tmp_path, {"LLAMA_STACK_PORT": str(server.port), "no_proxy": "127.0.0.1"})


def test_the_config_for_those_who_move_is_complete_and_needs_its_distro_name():
    [text] = [text for _, options, text in blocks("docs/llamastack.md") if options.get("file") == "moved.yaml"]
    config = yaml.safe_load(text)
    assert StackConfig(**config).server.host == "127.0.0.1"
    with Server(FIXTURES, DID_JSON, config) as server:
        assert [row["state"] for row in server.rows(["batches"])] == FIVE_RESULTS
    del config["distro_name"]
    with pytest.raises(StartError, match="distro_name"), Server(FIXTURES, DID_JSON, config):
        pass


def test_every_setting_is_documented():
    page = (ROOT / "docs/llamastack.md").read_text(encoding="utf-8")
    assert [name for name in CsoaiConfig.model_fields if f"| `{name}` |" not in page] == []
