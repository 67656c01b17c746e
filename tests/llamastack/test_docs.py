from csoai_extras.llamastack.config import CsoaiConfig
from tests.llamastack.support import Server
from tests.support.docs import run_page
from tests.support.evidence import DID_JSON, ROOT


def test_the_pages_examples_run(tmp_path):
    with Server(tmp_path, DID_JSON) as server:
        run_page("docs/llamastack.md", tmp_path, {"LLAMA_STACK_PORT": str(server.port), "no_proxy": "127.0.0.1"})


def test_every_setting_is_documented():
    page = (ROOT / "docs/llamastack.md").read_text(encoding="utf-8")
    assert [name for name in CsoaiConfig.model_fields if f"| `{name}` |" not in page] == []
