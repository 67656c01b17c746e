import contextlib
import itertools

import pytest

from .client import HANDSHAKE, STATELESS
from .support import Proxy


@pytest.fixture
def start(tmp_path):
    """Starts a proxy, which is stopped after the test."""
    with contextlib.ExitStack() as stack:
        count = itertools.count()
        yield lambda *words, **options: stack.enter_context(Proxy(tmp_path / f"proxy{next(count)}", *words, **options))


@pytest.fixture(params=["stdio", "http"])
def transport(request):
    return request.param


@pytest.fixture(params=[HANDSHAKE, STATELESS])
def era(request):
    return request.param
