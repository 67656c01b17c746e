from tests.sealing.witness_server import API_KEY, WitnessServer
from tests.support.docs import run_page


def test_the_sealing_page(tmp_path):
    run_page("docs/sealing.md", tmp_path)


def test_the_witness_page(tmp_path):
    (tmp_path / "api-key").write_text(API_KEY + "\n")
    with WitnessServer() as server:
        run_page("docs/witness.md", tmp_path, {"WITNESS_URL": server.url, "WITNESS_KEY_FILE": "api-key"})
    assert server.tools() == ["lookup_order"]
