import torch
from torch.testing import assert_close

from rsdet_blocks.fcm import MeanOfDepthwiseConv


def test_the_channel_gate_stays_in_fp16_range_on_a_large_map(device):
    gate = MeanOfDepthwiseConv(2, device, None)
    x = 20 + torch.randn(1, 2, 700, 700, device=device)
    expected = gate(x)
    assert_close(gate.half()(x.half()).float(), expected, rtol=1e-2, atol=2e-2)
