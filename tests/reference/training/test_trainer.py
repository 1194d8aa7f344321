import copy
import math
from dataclasses import replace

import pytest
import torch
from torch import nn

from rsdet_reference import build_model
from rsdet_reference.boxes import Objects
from rsdet_reference.errors import TrainingError
from rsdet_reference.models.detr.config import RECIPES
from rsdet_reference.models.yolo.config import RECIPES as YOLO_RECIPES
from rsdet_reference.training.ema import MovingAverage
from rsdet_reference.training.fabric import make_fabric
from rsdet_reference.training.muon import AdamWAndMuon
from rsdet_reference.training.optimizer import parameter_groups, rate_factor
from rsdet_reference.training.trainer import Trainer
from tests.helpers import DEVICES, redraw

IMAGES = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
OBJECTS = [Objects(torch.tensor([[8.0, 8, 30, 40]]), torch.tensor([1]))] * 2


def new_trainer(device="cpu", precision=None):
    fabric = make_fabric(torch.device(device), precision)
    return Trainer(
        fabric,
        build_model("orsso-detr-nano", 3),
        replace(RECIPES["default"], freeze_early=False),
        10,
    )


def learned_state(trainer):
    state = trainer.state_dict()
    return copy.deepcopy([state["model"], state["average"], state["optimizer"]["state"]])


def break_forward(model):
    return model.backbone.stem.register_forward_hook(lambda _, __, y: y * math.nan)


def break_backward(model):
    return next(model.parameters()).register_hook(lambda gradient: gradient * math.inf)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize("fault", [break_forward, break_backward])
def test_a_bad_step_harms_nothing(fault, precision, device):
    trainer = new_trainer(device, precision)
    assert trainer.step(IMAGES, OBJECTS)
    before = learned_state(trainer)
    with fault(trainer.model):
        assert trainer.step(IMAGES, OBJECTS) is None
    torch.testing.assert_close(learned_state(trainer), before, rtol=0, atol=0)
    assert trainer.step(IMAGES, OBJECTS)


@pytest.mark.parametrize(
    ("fault", "cause"), [(break_forward, "the class loss"), (break_backward, "the gradient")]
)
def test_repeated_bad_steps_stop_the_run_with_the_cause(fault, cause):
    trainer = new_trainer()
    fault(trainer.model)
    for _ in range(9):
        trainer.step(IMAGES, OBJECTS)
    with pytest.raises(TrainingError, match=f"^{cause}.* 10 steps in a row.*--lr"):
        trainer.step(IMAGES, OBJECTS)


@pytest.mark.parametrize("device", DEVICES)
def test_mixed_precision_leaves_the_true_boxes_exact(device):
    trainer, seen = new_trainer(device, "bf16-mixed"), {}
    trainer.model.register_forward_pre_hook(lambda _, x: seen.update(boxes=x[1][0].boxes.cpu()))
    trainer.model.backbone.register_forward_hook(lambda *call: seen.update(maps=call[2]))
    boxes = torch.tensor([[8.01, 8.02, 40.03, 60.04]])
    assert trainer.step(IMAGES, [Objects(boxes, torch.tensor([1]))] * 2)
    assert seen["maps"][0].dtype is torch.bfloat16
    assert torch.equal(seen["boxes"], boxes)


@pytest.mark.parametrize("device", DEVICES)
def test_a_loss_scaler_may_overflow_while_it_finds_its_scale(device):
    trainer = new_trainer(device, "16-mixed")
    scaler = trainer.scaler
    scaler.load_state_dict(scaler.state_dict() | {"scale": 2.0**30})
    skipped = next(count for count in range(40) if trainer.step(IMAGES, OBJECTS))
    assert skipped > 10
    assert scaler.get_scale() == 2.0 ** (30 - skipped)


def test_fp16_leaves_the_choice_of_adamws_form_to_torch():
    """torch picks its multi-tensor form only if `fused` and `foreach` are both None."""

    def forms(trainer):
        return {(group["fused"], group["foreach"]) for group in trainer.optimizer.param_groups}

    full, half = new_trainer(), new_trainer(precision="16-mixed")
    of_full, of_half = copy.deepcopy([full.state_dict(), half.state_dict()])
    assert (forms(full), forms(half)) == ({(True, None)}, {(None, None)})
    full.load_state_dict(of_half)
    half.load_state_dict(of_full)
    assert (forms(full), forms(half)) == ({(True, None)}, {(None, None)})


@pytest.mark.parametrize("total", [100, 10_000])
def test_the_default_schedule_scales_with_the_run(total):
    factors = [rate_factor(step, total, RECIPES["default"]) for step in range(total)]
    assert factors.index(1) == total // 20 - 1
    assert factors[total // 2] == 1
    assert factors[total * 3 // 4] == pytest.approx(0.5)
    assert 0 < factors[-1] < 0.03


def test_the_yolo_papers_cosine():
    recipe = YOLO_RECIPES["paper"]
    optimizer = torch.optim.SGD([nn.Parameter(torch.zeros(1))], lr=1e-3)
    oracle = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 200, eta_min=1e-5)
    for step in range(201):
        assert recipe.lr * rate_factor(step, 200, recipe) == pytest.approx(oracle.get_last_lr()[0])
        optimizer.step()
        oracle.step()


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="the oracle came with torch 2.9")
def test_muon_moves_a_matrix_as_torchs_own_does():
    ours, theirs = (nn.Parameter(torch.ones(32, 48)) for _ in range(2))
    optimizers = [
        AdamWAndMuon([{"params": [ours], "muon": True}], lr=0.01, weight_decay=0.1),
        torch.optim.Muon([theirs], 0.01, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(32, 48)
        for optimizer in optimizers:
            optimizer.step()
    assert (ours - theirs).norm() < 0.05 * (theirs - 1).norm()  # torch's works in bf16


@pytest.mark.parametrize("fused", [True, None])
def test_other_weights_move_as_with_torchs_adamw_and_go_on_from_its_state(fused):
    plain = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)  # as training lays it out
    faster = copy.deepcopy(plain)
    ours = AdamWAndMuon(faster.parameters(), lr=0.1, weight_decay=0.1, fused=fused)
    theirs = torch.optim.AdamW(plain.parameters(), lr=0.1, weight_decay=0.1, fused=fused)
    for step in range(4):
        if step == 2:
            ours.load_state_dict(copy.deepcopy(theirs.state_dict()))
        for one, other in zip(plain.parameters(), faster.parameters(), strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        ours.step()
        theirs.step()
        torch.testing.assert_close(faster.state_dict(), plain.state_dict())


@pytest.mark.parametrize(
    ("backbone", "frozen"),
    [
        (None, ("stem.", "stages.0.")),
        ("resnet18", ("net.conv1.", "net.bn1.", "net.layer1.")),
        ("convnext_atto", ("net.stem_", "net.stages_0.", "net.stages_1.downsample.0.")),
    ],
)
def test_exactly_the_early_layers_stay_as_they_were(backbone, frozen):
    model = build_model("orsso-detr-nano", 3, backbone=backbone)
    redraw(model.backbone)
    before = copy.deepcopy(model.backbone.state_dict())
    Trainer(make_fabric(torch.device("cpu"), None), model, RECIPES["default"], 1).step(
        IMAGES, OBJECTS
    )
    for name, value in model.backbone.state_dict().items():
        assert torch.equal(value, before[name]) == name.startswith((*frozen, "mean", "std")), name


def test_the_papers_rates():
    recipe, model = RECIPES["paper"], build_model("orsso-detr-nano")
    assert {rate_factor(step, 500, recipe) for step in range(500)} == {1}
    groups = parameter_groups(model, recipe)
    rates = {p: (g["peak_lr"], g["weight_decay"]) for g in groups for p in g["params"]}
    assert len(rates) == len(list(model.parameters()))
    stem, head = model.backbone.stem[0], model.selection.class_head
    assert rates[stem.conv.weight] == pytest.approx((1e-5, 1e-4))
    assert rates[stem.norm.weight] == pytest.approx((1e-5, 0))
    assert (rates[head.weight], rates[head.bias]) == ((1e-4, 1e-4), (1e-4, 0))


@pytest.mark.parametrize("total", [200, 2000])
def test_the_average_follows_a_run_of_any_length(total):
    model = nn.BatchNorm1d(1)
    average = MovingAverage(model, RECIPES["default"])
    for step in range(total):
        model.running_mean.fill_(step / total)
        average.update(model, total)
    assert 0.95 < average.model.running_mean.item() < 0.98


def test_the_average_lags_by_its_share_of_the_run():
    model = nn.BatchNorm1d(1)
    average = MovingAverage(model, replace(RECIPES["default"], ema_share=0.1))
    for step in range(1000):
        model.running_mean.fill_(step / 1000)
        average.update(model, 1000)
    assert average.model.running_mean.item() == pytest.approx(0.9, abs=0.01)


def test_the_papers_average_does_not_scale():
    model = nn.BatchNorm1d(1)
    average = MovingAverage(model, RECIPES["paper"])
    average.updates = 1999
    model.running_mean.fill_(1)
    average.update(model, total_steps=5)
    assert average.model.running_mean.item() == pytest.approx(1 - 0.9999 * (1 - 1 / math.e))
