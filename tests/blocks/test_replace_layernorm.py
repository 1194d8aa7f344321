import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from rsdet_blocks import DyT, DyT2d, replace_layernorm
from tests.blocks.test_dyt import MODES, by_hand, new_layer
from tests.helpers import assert_same_state, redraw


class PermutingNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class HandWrittenLayerNorm(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gamma, self.beta = (nn.Parameter(torch.rand(channels, 1, 1)) for _ in range(2))

    def forward(self, x):
        x = (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True, correction=0)
        return x * self.gamma + self.beta


class RootMeanSquareLayerNorm(HandWrittenLayerNorm):
    def forward(self, x):
        return x / x.square().mean(-1, keepdim=True).sqrt() * self.gamma.flatten()


@pytest.mark.parametrize("channels", [3, 8])  # 3 makes both layouts fit the probe's shape
def test_both_layouts_and_nothing_else(channels):
    kinds = [nn.LayerNorm, PermutingNorm, HandWrittenLayerNorm, RootMeanSquareLayerNorm]
    model = nn.Sequential(*(kind(channels) for kind in [*kinds, nn.BatchNorm2d]))
    assert replace_layernorm(model) == ["0", "1", "2"]
    assert [*map(type, model)] == [DyT, DyT2d, DyT2d, RootMeanSquareLayerNorm, nn.BatchNorm2d]
    assert replace_layernorm(model) == []


def test_keeps_device_dtype_mode_gamma_and_beta(device):
    model = nn.Sequential(nn.LayerNorm(4), nn.LayerNorm(4, elementwise_affine=False))
    model = redraw(model).to(device, torch.bfloat16).eval().requires_grad_(False)
    before = copy.deepcopy(model.state_dict())
    replace_layernorm(model)
    assert_same_state({name: model.state_dict()[name] for name in before}, before)
    assert {(p.device.type, p.dtype) for p in model.parameters()} == {(device, torch.bfloat16)}
    assert not model[0].training
    assert not model[0].alpha.requires_grad


def test_only_a_part():
    model = nn.ModuleDict({name: new_layer() for name in ("encoder", "encoder2", "decoder")})
    assert replace_layernorm(model, only="encoder") == ["encoder.norm1", "encoder.norm2"]
    assert replace_layernorm(model, only=["decoder.norm2"]) == ["decoder.norm2"]
    with pytest.raises(ValueError, match="has no 'encodr'"):
        replace_layernorm(model, only="encodr")


def test_a_shared_norm_stays_shared():
    norm = nn.LayerNorm(4)
    model = nn.Sequential(norm, nn.Linear(4, 4), norm)
    assert replace_layernorm(model, torch.randn(9, 4)) == ["0", "2"]
    assert model[0] is model[2]


@pytest.mark.parametrize(
    ("last", "example", "message"),
    [
        (nn.LayerNorm([2, 4]), None, "1 is not a plain LayerNorm.*only="),
        (nn.LayerNorm(4), torch.zeros(2, 5), "shape"),
        (nn.LayerNorm(4), torch.full((2, 4), torch.nan), "finite"),
    ],
)
def test_a_failure_changes_nothing(last, example, message):
    model = nn.Sequential(nn.LayerNorm(4), last)
    with pytest.raises((RuntimeError, ValueError), match=message):
        replace_layernorm(model, example)
    assert type(model[0]) is nn.LayerNorm
    assert model.training
    assert not model[0]._forward_hooks


def test_a_failure_during_the_fit_changes_nothing():
    class ReadsItsNorm(nn.Sequential):
        def forward(self, x):
            return super().forward(x) / self[0].normalized_shape[0]

    model = redraw(ReadsItsNorm(nn.LayerNorm(4)))
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(AttributeError):
        replace_layernorm(model, torch.randn(9, 4))
    assert_same_state(model.state_dict(), before)


@pytest.mark.parametrize("scale", [0.01, 1, 300])
@pytest.mark.parametrize("kind", [nn.LayerNorm, PermutingNorm])
def test_the_fit_follows_the_norm_on_unseen_input(scale, kind, device):
    model = redraw(nn.Sequential(kind(64), nn.BatchNorm2d(64))).to(device).eval()
    example, unseen = scale * torch.randn(2, 1, 64, 64, 64, device=device)
    expected, before = model[0](unseen), copy.deepcopy(model.state_dict())
    replace_layernorm(model.train(), example)

    assert model[1].training
    assert (model[0](unseen) - expected).norm() / expected.norm() < 0.2
    before.pop("0.weight")
    assert_same_state({name: model.state_dict()[name] for name in before}, before)


@pytest.mark.filterwarnings("ignore:.*nested.tensor")
@pytest.mark.parametrize("mode", MODES)
def test_a_torch_encoder_computes_the_fitted_dyt(mode):
    encoder = redraw(nn.TransformerEncoder(new_layer(), 2)).eval()
    x, padding = 5 * torch.randn(8, 6, 16), torch.arange(6) >= torch.tensor([[6], [4]] * 4)
    original, unfitted = encoder(x, src_key_padding_mask=padding), copy.deepcopy(encoder)
    replace_layernorm(encoder, {"src": x, "src_key_padding_mask": padding})
    replace_layernorm(unfitted)

    expected = by_hand(encoder.layers[1], by_hand(encoder.layers[0], x, padding), padding).detach()
    with mode():
        assert_close(encoder(x, src_key_padding_mask=padding)[~padding], expected[~padding])
    unfitted_error = (unfitted(x, src_key_padding_mask=padding) - original).norm()
    assert (expected - original).norm() < 0.7 * unfitted_error
