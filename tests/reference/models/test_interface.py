"""What training and prediction rely on in every model."""

from unittest import mock

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from rsdet_blocks import fuse
from rsdet_reference import build_model
from rsdet_reference.boxes import Objects
from rsdet_reference.models.presets import PRESETS
from tests.helpers import DEVICES, redraw

NO_OBJECTS = Objects(torch.zeros(0, 4), torch.zeros(0, dtype=torch.int64))


@pytest.fixture(
    params=["orsso-detr-nano", "i-yolo-v5", "aerial-detr-light", "aerial-detr-light oriented"]
)
def model(request):
    name, *switches = request.param.split()
    model = build_model(name, num_classes=3, **dict.fromkeys(switches, True))
    if model.criterion_type:  # as the trainer would pass it
        criterion = model.criterion_type.of(PRESETS[name].recipes["default"])
        model.register_forward_pre_hook(
            lambda _, given: (*given, criterion) if given[1:] else given
        )
    return model


def assert_finite_gradients(model, losses):
    sum(losses.values()).backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad is not None, name
        assert parameter.grad.isfinite().all(), name


@torch.no_grad()
def test_one_model_runs_any_sizes_in_turn(model):
    redraw(model).eval()
    first = torch.rand(1, 3, 96, 96)
    before = model.detect(first, 0)
    for size in [(640, 640), (512, 800), (800, 512), (75, 33), (1, 1)]:
        (found,) = model.detect(torch.rand(1, 3, *size), 0)
        boxes, scores, labels = found.boxes, found.scores, found.labels
        assert boxes.shape == (len(scores), 4) == (len(labels), 4)
        assert len(scores) > 0
        assert boxes.isfinite().all()
        assert (scores.diff() <= 0).all()
    assert_close([*map(vars, model.detect(first, 0))], [*map(vars, before)], rtol=0, atol=0)


def test_every_parameter_has_a_gradient_on_an_empty_batch(model):
    assert_finite_gradients(model, model(torch.rand(2, 3, 64, 64), [NO_OBJECTS] * 2))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_many_tiny_boxes_in_mixed_precision(model, device, dtype):
    corners = 62 * torch.rand(150, 2, device=device)
    sides = torch.logspace(-2, 0.7, 150, device=device)[:, None]
    tiny = Objects(
        torch.cat([corners, corners + sides], 1), torch.randint(3, (150,), device=device)
    )
    with torch.autocast(device, dtype):
        losses = model.to(device)(torch.rand(2, 3, 64, 64, device=device), [tiny, tiny])
    assert all(loss.dtype is torch.float32 and loss.isfinite() for loss in losses.values())
    assert_finite_gradients(model, losses)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in PRESETS),
        ("orsso-detr-nano", {"backbone": "resnet18.a1_in1k", "factorized": False}),
        ("orsso-detr-nano", {"oriented": True}),
    ],
)
@torch.no_grad()
def test_fused_equals_unfused(name, options):
    model = redraw(build_model(name, **options)).double().eval()
    fused, images = fuse(model), torch.rand(2, 3, 70, 96, dtype=torch.float64)
    assert not any(isinstance(part, nn.BatchNorm2d) for part in fused.modules())
    assert_close(fused(images), model(images))
    assert_close(fuse(fused)(images), model(images))


def test_wrong_input_is_named(model):
    with pytest.raises(ValueError, match=r"\(batch, 3, height, width\), got \(1, 64, 64, 3\)"):
        model(torch.rand(1, 64, 64, 3))


@pytest.mark.parametrize("name", ["orsso-detr-small", "rtdetr-r18", "aerial-detr"])
@torch.no_grad()
def test_the_forward_pass_never_waits_for_the_host(name):
    """A tensor on "meta" has no values to read, and the mode sees any that comes from the CPU."""

    class NoHostTensors(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            assert not any(isinstance(a, torch.Tensor) and a.is_cpu and a.ndim for a in args)
            return operator(*args, **kwargs or {})

    with torch.device("meta"):
        model, images = fuse(build_model(name)), torch.empty(1, 3, 70, 96)
    with NoHostTensors(), mock.patch("torch.tensor", side_effect=AssertionError):
        assert model.propose(images)[1].shape[2] == 10


@pytest.mark.skipif("cuda" not in DEVICES, reason="needs a GPU")
@torch.no_grad()
def test_a_cuda_graph_replays_the_detector():
    model = fuse(redraw(build_model("orsso-detr-nano")).cuda())
    images, graph = torch.rand(1, 3, 64, 64, device="cuda"), torch.cuda.CUDAGraph()
    model.propose(images)
    with torch.cuda.graph(graph):
        captured = model.propose(images)
    images.uniform_()
    graph.replay()
    assert_close(captured, model.propose(images), rtol=1e-3, atol=1e-3)
