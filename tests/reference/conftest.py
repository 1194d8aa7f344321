import os

import pytest
from filelock import FileLock

import rsdet_reference
from tests.reference.datasets import TINY, write_coco, write_nwpu


@pytest.fixture(autouse=True)
def _quick_saves(monkeypatch):
    """Plotting and waiting for the disk are half of a tiny run. The shared runs below do both."""
    monkeypatch.setattr(
        "rsdet_reference.training.run_folder.RunFolder.save_curves", lambda *_: None
    )
    monkeypatch.setattr(os, "fsync", lambda _: None)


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
    base = tmp_path_factory.getbasetemp()
    data = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "patches"
    with FileLock(f"{data}.lock"):  # the workers share one
        if not data.exists():
            write_coco(data, train=range(70), test=range(70, 77))
            options = TINY | {"size": 96, "epochs": 8, "lr": 3e-3, "overlap_hint": True}
            rsdet_reference.train(data, data / "run", **options)
    return data / "run/model.safetensors", data
