import copy

import torch
from torch import nn
from torch.testing import assert_close

from rsdet_blocks import fuse, speed_up_training


def test_under_autocast_it_learns_in_fp32_and_gives_bf16():
    plain = nn.Conv2d(4, 4, 5, 2, 2, groups=4)
    ours = speed_up_training(copy.deepcopy(plain))
    x = torch.randn(2, 4, 9, 9).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        found = ours(x)
    expected = plain(x.float())
    assert_close(found, expected.bfloat16())
    found.sum().backward()
    expected.sum().backward()
    assert_close(ours.weight.grad, plain.weight.grad)  # far closer than bf16 could be


def test_it_still_fuses_scripts_and_traces():
    plain = nn.Sequential(nn.Conv2d(4, 4, 3, 2, groups=4), nn.BatchNorm2d(4)).eval()
    ours, x = speed_up_training(copy.deepcopy(plain)), torch.randn(1, 4, 5, 5)
    assert type(fuse(ours)[1]) is nn.Identity
    for other in (ours, fuse(ours), torch.jit.script(ours), torch.fx.symbolic_trace(ours)):
        assert_close(other(x), plain(x))
