import pytest

import rsdet_reference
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
    return rsdet_reference.train(coco, tmp_path_factory.mktemp("run"), epochs=1, **TINY)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The weights of a model that finds the patches, and its dataset."""
    data = write_coco(tmp_path_factory.mktemp("patches"), train=range(70), test=range(70, 77))
    options = TINY | {"size": 96, "epochs": 8, "lr": 3e-3, "overlap_hint": True}
    return rsdet_reference.train(data, data / "run", **options), data
