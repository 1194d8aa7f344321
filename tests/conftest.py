import gc
import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

# No test may download or report. These are read when their libraries are first imported.
os.environ.update(
    HF_HUB_OFFLINE="1", USE_HUB_KERNELS="NO", ORT_DISABLE_TELEMETRY="1", YOLO_OFFLINE="true"
)
gc.set_threshold(100_000)  # by default it searches the large libraries all the time
pytest_plugins = ["tests.oracles"]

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


@pytest.fixture(scope="session", autouse=True)
def _own_compiler_cache(tmp_path_factory):
    """Code that Inductor cached for another instruction set would crash the process."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path_factory.mktemp("inductor"))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("RSDET_TEST_DATA"):
        pytest.skip("RSDET_TEST_DATA does not name a folder of real datasets")
    return Path(os.environ["RSDET_TEST_DATA"])


@pytest.fixture(scope="session")
def yolo_class(tmp_path_factory):
    """Ultralytics, offline and with its analytics off, here and in child processes."""
    import matplotlib
    from PIL import Image

    settings = tmp_path_factory.mktemp("settings")
    os.environ.update(YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(settings))
    image_open, torch_save = Image.open, torch.save
    import ultralytics
    from ultralytics.utils import USER_CONFIG_DIR

    Image.open, torch.save = image_open, torch_save  # it patches both, which other tests would see
    ultralytics.settings.update(sync=False)
    font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    (USER_CONFIG_DIR / "Arial.ttf").write_bytes(font.read_bytes())  # or it would download one
    return ultralytics.YOLO
