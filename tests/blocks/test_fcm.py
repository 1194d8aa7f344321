import torch
from torch.testing import assert_close

from rsdet_blocks import FCM
from tests.helpers import redraw


def test_the_channel_gate_stays_in_fp16_range_on_a_large_map(device):
    block, gates = FCM(2, norm=None, device=device), []
    block.channel_weights.register_forward_hook(lambda _, inputs, __: gates.extend(inputs))
    x = 20 + torch.randn(1, 2, 400, 400, device=device)
    block(x)
    block.half()(x.half())
    assert_close(gates[1].float(), gates[0], rtol=1e-2, atol=2e-2)


def test_hooks_receive_both_gates():
    block, x, seen = redraw(FCM(8, project=False)).eval(), torch.randn(2, 8, 5, 4), {}
    for name in ("semantic", "spatial", "channel_weights", "pixel_weights"):
        getattr(block, name).register_forward_hook(lambda _, __, y, n=name: seen.update({n: y}))
    y = block(x)
    by_channel, by_pixel = seen["channel_weights"], seen["pixel_weights"]
    assert (by_channel.shape, by_pixel.shape) == ((2, 8, 1, 1), (2, 1, 5, 4))
    assert_close(y, seen["semantic"] * by_pixel + seen["spatial"] * by_channel)
