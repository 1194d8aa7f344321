"""DyT inside PyTorch's transformer, whose fast paths assume LayerNorm."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from rsdet_blocks import Derf, DyT
from tests.helpers import redraw

pytestmark = pytest.mark.filterwarnings("ignore:.*nested.tensor")

MODES = [torch.enable_grad, torch.no_grad, torch.inference_mode]


def new_layer(norm_first=False):
    return nn.TransformerEncoderLayer(16, 4, 32, 0, batch_first=True, norm_first=norm_first)


def by_hand(layer, x, padding=None):
    def attend(x):
        return layer.self_attn(x, x, x, key_padding_mask=padding)[0]

    def feed(x):
        return layer.linear2(layer.linear1(x).relu())

    if layer.norm_first:
        x = x + attend(layer.norm1(x))
        return x + feed(layer.norm2(x))
    x = layer.norm1(x + attend(x))
    return layer.norm2(x + feed(x))


def test_starting_values():
    x = torch.randn(3, 5)
    assert_close(DyT(5)(x), torch.tanh(0.5 * x))
    assert_close(Derf(5)(x), torch.erf(0.5 * x))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("names", [["norm1"], ["norm2"], ["norm1", "norm2"]])
@pytest.mark.parametrize("kind", [DyT, Derf])
def test_a_layer_computes_the_curve_in_eval_mode(kind, mode, norm_first, names, device):
    layer = new_layer(norm_first)
    for name in names:
        setattr(layer, name, kind(16))
    layer, x = redraw(layer).to(device).eval(), torch.randn(2, 6, 16, device=device)
    expected = by_hand(layer, x)
    for version in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        with mode():
            assert_close(version(x), expected)


def test_a_compiled_layer_computes_dyt():
    layer, x = new_layer().eval(), torch.randn(2, 6, 16)
    layer.norm1, layer.norm2 = DyT(16), DyT(16)
    expected = by_hand(layer, x)
    with torch.no_grad():
        assert_close(torch.compile(layer, backend="eager")(x), expected)


@pytest.mark.parametrize("mode", MODES)
def test_an_encoder_computes_dyt_on_padded_batches(mode, device):
    encoder = nn.TransformerEncoder(new_layer(), 2)
    for layer in encoder.layers:
        layer.norm1, layer.norm2 = DyT(16), DyT(16)
    encoder, x = redraw(encoder).to(device).eval(), torch.randn(2, 6, 16, device=device)
    padding = (torch.arange(6) >= torch.tensor([[6], [4]])).to(device)
    expected = by_hand(encoder.layers[1], by_hand(encoder.layers[0], x, padding), padding)
    with mode():
        actual = encoder(x, src_key_padding_mask=padding)
    assert_close(actual[~padding], expected.detach()[~padding])
