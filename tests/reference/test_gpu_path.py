"""Every command on a stand-in for a GPU, which shows where tensors lie and when the host waits."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests import stand_in_gpu

ROOT = Path(__file__).parents[2]
QUICK = {"init": "none", "size": 64, "batch": 4, "workers": 0}


@pytest.mark.parametrize("job", ["in_bf16", "in_fp16"])
def test_on_a_stand_in_for_a_gpu(job, tmp_path):
    subprocess.run([sys.executable, "-m", __name__, job, tmp_path], cwd=ROOT, check=True)


def whole_path(folder, half_type, **options):
    from rsdet_reference import Detector, evaluate, predict_files, train
    from rsdet_reference.data.synthetic import write_scenes
    from rsdet_reference.training.trainer import Trainer

    def counted(trainer, *batch):
        stand_in_gpu.waits.clear()
        losses = step(trainer, *batch)
        assert 0 < len(stand_in_gpu.waits) < 5 or trainer.scaler, stand_in_gpu.waits
        return losses

    write_scenes(data := folder / "data", {"train": 4, "val": 1, "test": 3}, 64)
    step, Trainer.step = Trainer.step, counted
    train(data, folder / "run", steps=1, **QUICK | options)
    detector = Detector.load(train(data, folder / "run", resume=True, steps=2, workers=0))
    Trainer.step = step
    assert (detector.device.type, detector.network.half_type) == ("cuda", half_type)

    batches, propose = [], detector.model.propose
    detector.model.propose = lambda images: batches.append(len(images)) or propose(images)
    assert evaluate(detector, data).found[0].boxes.dtype == torch.float32
    assert batches[0] == 3
    batches.clear()
    assert (predict_files(detector, data / "test", folder / "out").images, batches[0]) == (3, 3)
    return data


def in_bf16(folder):
    stand_in_gpu.switch_on((9, 0))
    from rsdet_reference import ablate
    from rsdet_reference.config.run_options import run_options
    from rsdet_reference.training.settings import Settings

    assert Settings.from_options(run_options()).model == "aerial-detr"
    whole_path(folder / "yolo", torch.bfloat16, model="i-yolo-v5")
    data = whole_path(folder, torch.bfloat16, model="aerial-detr-light", oriented=True, crop=64)
    sys.modules["rsdet_reference.ablation.latency"]._ROUNDS = 3
    study = {"model": "orsso-detr-nano", "switches": ["dyt"], "seeds": 1, "steps": 1, "views": 2}
    assert all("AP" in run for run in ablate(data, folder / "study", **QUICK | study)["runs"])


def in_fp16(folder):
    stand_in_gpu.switch_on((7, 5))
    whole_path(folder, torch.float16, model="orsso-detr-nano")
    sys.path.insert(0, str(ROOT / "benchmarks"))
    sys.argv[1:] = ["--only", "DyT", "FCM", "--repeats", "2", "--out", str(folder / "cuda.json")]
    runpy.run_path(ROOT / "benchmarks/run.py", run_name="__main__")
    assert "stand-in" in (folder / "cuda.json").read_text()


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
