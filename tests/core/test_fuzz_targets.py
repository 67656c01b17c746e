"""The fuzz targets hold on their seeds and on small changes to them, so that they do not rot between fuzzing runs."""

import importlib

import pytest
from hypothesis import given
from hypothesis import strategies as st


@pytest.mark.parametrize("name", ["envelope", "batch", "did", "bundle"])
@given(data=st.data(), junk=st.binary(max_size=3), cut=st.integers(0, 3))
def test_target(name, data, junk, cut):
    target = importlib.import_module(f"tests.fuzz.fuzz_{name}")
    seed = data.draw(st.sampled_from(sorted(target.SEEDS)))
    at = data.draw(st.integers(0, len(seed)))
    target.check(seed[:at] + junk + seed[at + cut :])
