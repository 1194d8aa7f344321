import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")

# TF32 would put CUDA's fp32 results outside the tolerances that the CPU meets.
torch.backends.cudnn.allow_tf32 = False
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores, as do their children
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("RSDET_TEST_DATA"):
        pytest.skip("RSDET_TEST_DATA does not name a folder of real datasets")
    return Path(os.environ["RSDET_TEST_DATA"])
