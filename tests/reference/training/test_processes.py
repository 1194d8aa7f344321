"""Two CPU processes stand in for several GPUs."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from torch import nn

from rsdet_reference import InputError, build_model, evaluate, read_dataset, train
from rsdet_reference.boxes import Objects
from rsdet_reference.data.loading.batches import Batches
from rsdet_reference.models.presets import PRESETS
from rsdet_reference.training.fabric import launch, make_fabric
from rsdet_reference.training.trainer import Trainer
from tests.helpers import redraw
from tests.reference.datasets import TINY, write_coco
from tests.reference.training.test_run import metrics

CPU = torch.device("cpu")


def gradients(fabric):
    """After a step on this process's half of a batch, in which the second half has no objects."""
    images = torch.rand(4, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    boxes = torch.tensor([[8.0, 8, 30, 40], [33, 20, 60, 50], [5, 45, 20, 60]])
    objects = [Objects(boxes[:count], torch.arange(count)) for count in (3, 1, 0, 0)]
    own = slice(2 * fabric.global_rank, 2 * fabric.global_rank + 4 // fabric.world_size)
    results = {}
    for name, options in {"orsso-detr-nano": {"denoising_pairs": 0}, "yolov5s": {}}.items():
        recipe = replace(
            PRESETS[name].recipes["default"], clip_norm=1e9, muon_ratio=0, freeze_early=False
        )
        model = redraw(build_model(name, 3, **options))
        model.backbone.spare = nn.Linear(1, 1)  # as HRNet has layers that no map depends on
        trainer = Trainer(fabric, model, recipe, 10)
        for norm in (part for part in trainer.model.modules() if isinstance(part, nn.BatchNorm2d)):
            norm.eval()
        losses = trainer.step(images[own], objects[own])
        # Through a few random directions, as a process's result must be small.
        flat = torch.cat(
            [p.grad.flatten() for p in trainer.model.parameters() if p.grad is not None]
        )
        signs = torch.randn(len(flat), generator=torch.Generator().manual_seed(0))
        results[name] = [
            *losses.values(),
            *(part.sum().item() for part in (flat * signs).chunk(50)),
        ]
        assert trainer.step(images[own], objects[own])
    return results


def test_gradients_equal_those_of_one_process_on_the_joined_batch():
    alone, together = (launch(make_fabric(CPU, "32-true", count), gradients) for count in (1, 2))
    for name, values in alone.items():
        assert together[name] == pytest.approx(values, rel=2e-3, abs=1e-4)


def test_processes_share_out_each_batch(coco):
    samples = read_dataset(coco).samples[:9]
    recipe = replace(PRESETS["orsso-detr"].recipes["default"], size=64, batch=4)
    whole, first, second = (
        [images for images, _ in Batches(samples, recipe, 0, share=share).of_epoch(0)]
        for share in [(0, 1), (0, 2), (1, 2)]
    )
    assert [len(images) for images in first] == [len(images) for images in second] == [2, 2, 1]
    assert torch.equal(torch.stack([first[1], second[1]], dim=1).flatten(0, 1), whole[1])


def test_under_torchrun_each_image_is_scored_once_and_one_process_writes(trained, tmp_path):
    weights, _ = trained
    data = write_coco(tmp_path / "data", train=range(5), val=range(70, 77))
    options = (
        f"--model orsso-detr-nano --init {weights} --size 96 --epochs 1 --lr 1e-6 --device cpu"
    )
    launcher = "-m torch.distributed.run --nproc-per-node 2 --standalone --local-addr 127.0.0.1"
    command = f"{launcher} -m rsdet_reference train {data} {options} --overlap-hint --tensorboard"
    run = subprocess.run(
        [sys.executable, *command.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert run.returncode == 0, run.stderr
    assert run.stderr.count("epoch 1/1") == run.stderr.count("The weights are in") == 1
    (folder,) = (tmp_path / "runs").iterdir()
    assert len(list(folder.glob("tensorboard/events.*"))) == 1
    alone = evaluate(folder, data).report()["AP"]
    assert metrics(folder)[0]["val_AP"] == pytest.approx(alone, abs=1e-4)
    assert alone > 0.1


def test_one_processs_mistake_stops_all_with_its_message_also_in_a_notebook(tmp_path, monkeypatch):
    monkeypatch.setattr("lightning_fabric.connector._IS_INTERACTIVE", True)
    data = write_coco(tmp_path / "data", train=range(4))
    os.truncate(data / "train/2.png", 100)
    with pytest.raises(InputError, match=r"^cannot read the image .*2\.png"):
        train(data, tmp_path / "run", **TINY, epochs=1, devices=2)
