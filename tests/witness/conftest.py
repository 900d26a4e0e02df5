import pytest

from tests.support.witnesses import LiteWitness, OurWitness


@pytest.fixture
def ours(site):
    witness = OurWitness(site)
    yield witness
    witness.stop()


@pytest.fixture
def lite(open_folder, checker):
    (open_folder / "lite").mkdir()
    witness = LiteWitness(open_folder / "lite", checker)
    yield witness
    witness.close()
