import pytest

from rsdet_reference import train
from tests.reference.datasets import TINY, write_coco, write_nwpu


@pytest.fixture
def nwpu(tmp_path):
    return write_nwpu(tmp_path / "nwpu")


@pytest.fixture(scope="session")
def coco(tmp_path_factory):
    return write_coco(tmp_path_factory.mktemp("coco"), ids=(3, 17, 90))


@pytest.fixture(scope="session")
def weights(coco, tmp_path_factory):
    """A model that has barely been trained."""
    return train(coco, tmp_path_factory.mktemp("run"), epochs=1, **TINY)
