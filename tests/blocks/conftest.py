import pytest

from tests.blocks.cases import CASES
from tests.helpers import DEVICES


@pytest.fixture(params=CASES, ids=str)
def case(request):
    return request.param


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param
