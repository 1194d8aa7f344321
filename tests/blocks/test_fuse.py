"""`fuse` on models that hold blocks among other layers."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close

from rsdet_blocks import (
    C3K2,
    EUCB,
    FCM,
    CondConv2d,
    CondConvDownsample,
    ConvNormAct,
    HybridEncoder,
    fuse,
)
from tests.helpers import redraw


class Host(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
        self.blocks = nn.ModuleDict({"fcm": FCM(8), "up": EUCB(8)})
        self.again = self.blocks["up"]
        # Neighbours in the order of definition, but not of use.
        self.conv, self.norm = nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)

    def forward(self, x):
        x = self.again(self.blocks["up"](self.blocks["fcm"](x=self.stem(x))))
        return self.conv(self.norm(x)).view(len(x), -1)


def norms(module):
    return [name for name, part in module.named_modules() if isinstance(part, nn.BatchNorm2d)]


def assert_fuses(module, x):
    fused = fuse(redraw(module).eval())
    assert_close(fused(x), module(x), rtol=1e-4, atol=1e-5)
    return fused


def test_a_host_model_keeps_working():
    assert norms(assert_fuses(Host(), torch.randn(2, 3, 7, 6))) == ["norm"]


def test_a_convolution_shared_by_two_norms():
    conv = nn.Conv2d(4, 4, 1)
    model = nn.Sequential(conv, nn.BatchNorm2d(4), conv, nn.BatchNorm2d(4, affine=False))
    assert norms(assert_fuses(model, torch.randn(2, 4, 3, 3))) == []


def test_a_sequential_with_its_own_forward_is_left_alone():
    class Parallel(nn.Sequential):
        def forward(self, x):
            return sum(layer(x) for layer in self)

    assert_fuses(Parallel(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)), torch.randn(2, 4, 3, 3))


def test_a_hooked_convolution_is_left_alone():
    model = nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4))
    model[0].register_forward_hook(lambda _, __, y: y.abs())
    assert_fuses(model, torch.randn(2, 4, 3, 3))


@pytest.mark.parametrize("norm", [nn.GroupNorm(2, 4), nn.BatchNorm2d(4, track_running_stats=False)])
def test_a_norm_without_fixed_statistics_stays(norm):
    block = ConvNormAct(4)
    block.norm = norm
    assert type(assert_fuses(block, torch.randn(2, 4, 3, 3)).norm) is type(norm)


def test_sync_batch_norm_is_folded():
    block = nn.SyncBatchNorm.convert_sync_batchnorm(redraw(C3K2(8))).eval()
    x = torch.randn(2, 8, 3, 3)
    assert_close(fuse(block)(x), block(x))
    assert not any(isinstance(part, nn.SyncBatchNorm) for part in fuse(block).modules())


@pytest.mark.parametrize("library", ["torchvision", "transformers"])
def test_a_frozen_batch_norm_is_folded(library):
    if library == "torchvision":
        from torchvision.ops import FrozenBatchNorm2d as Frozen
    else:
        from transformers.models.rt_detr.modeling_rt_detr import RTDetrFrozenBatchNorm2d as Frozen
    frozen = Frozen(4)
    for buffer in frozen.buffers():
        buffer.uniform_(0.5, 2)
    model = nn.Sequential(nn.Conv2d(4, 4, 1), frozen, ConvNormAct(4, norm=lambda _: frozen))
    fused = assert_fuses(model, torch.randn(2, 4, 3, 3))
    assert type(fused[1]) is type(fused[2].norm) is nn.Identity


def test_a_model_says_how_it_fuses():
    class Own(Host):
        def fuse_layers(self):
            self.seen = norms(self)

    assert assert_fuses(Own(), torch.randn(2, 3, 7, 6)).seen == ["norm"]  # its children came first


def test_a_model_holding_a_fused_block():
    model = nn.Sequential(fuse(redraw(EUCB(8))), EUCB(8))
    assert norms(assert_fuses(model, torch.randn(2, 8, 3, 3))) == []


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "change",
    [
        lambda layer: prune.l1_unstructured(layer, "weight", 0.4),
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
    ],
    ids=["pruned", "old weight norm", "old spectral norm", "weight norm", "spectral norm"],
)
def test_computed_weights(change):
    model = redraw(nn.Sequential(FCM(8), EUCB(8), C3K2(8), CondConvDownsample(8))).double()
    for layer in [part for part in model.modules() if isinstance(part, nn.Conv2d | CondConv2d)]:
        change(layer)
    x = torch.randn(2, 8, 4, 4).double()
    model(x).sin().sum().backward()
    torch.optim.SGD(model.parameters(), 0.01).step()  # which makes the computed weights stale
    keys, fused = list(model.state_dict()), fuse(model)
    assert norms(fused) == []
    assert_close(fused(x), model.eval()(x))
    assert list(model.state_dict()) == keys


def test_a_subclass_keeps_its_own_arithmetic():
    class Doubled(CondConv2d):
        def forward(self, x):
            return 2 * super().forward(x)

    assert_fuses(nn.Sequential(Doubled(4), nn.BatchNorm2d(4)), torch.randn(2, 4, 3, 3))


def test_an_encoder_whose_upsampling_does_not_end_in_a_convolution():
    neck = HybridEncoder([4, 4], 8, eucb=lambda width: EUCB(width, residual=True))
    assert_fuses(neck, [torch.randn(2, 4, side, side) for side in (6, 3)])


def test_only_modules_are_accepted():
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module, got a OrderedDict"):
        fuse(FCM(8).state_dict())
