"""Each fuzz target on its seeds and on all that it ever found. This needs no atheris."""

from importlib import import_module
from pathlib import Path

import pytest

import fuzz

FINDS = sorted(Path(fuzz.__file__).with_name("finds").iterdir())


@pytest.mark.parametrize("name", fuzz.TARGETS)
def test_the_seeds_pass(name):
    target = import_module(f"fuzz.{name}")
    assert target.seeds()
    for seed in target.seeds():
        target.check(seed)


@pytest.mark.parametrize("find", FINDS, ids=lambda find: find.name)
def test_a_find_stays_mended(find):
    import_module(f"fuzz.{find.name.partition('-')[0]}").check(find.read_bytes())
