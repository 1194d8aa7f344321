import pytest

from rsdet_blocks.functional import dispatch
from tests.blocks.cases import CASES
from tests.helpers import DEVICES


@pytest.fixture(params=CASES, ids=str)
def case(request):
    return request.param


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _small_maps_count_as_large(monkeypatch):
    """Small maps get the plain operators, which the graphs cover. These tests need the others."""
    monkeypatch.setattr(dispatch, "_FEW_VALUES", 0)
