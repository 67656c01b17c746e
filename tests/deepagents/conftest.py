import pytest

from tests.deepagents.world import World


@pytest.fixture(params=["invoke", "ainvoke"])
def world(request):
    return World(request.param)
