import runpy
import sys
from unittest import mock

import torch
from torch import nn

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


@torch.no_grad()
def redraw(module, seed=0):
    """Give every tensor a realistic, non-trivial value, so that wrong wiring shows."""
    generator = torch.Generator().manual_seed(seed)

    def noise(like):
        return torch.randn(like.shape, generator=generator).to(like)

    for name, parameter in module.named_parameters():
        if parameter.ndim > 1:
            parameter.copy_(noise(parameter) * parameter[0].numel() ** -0.5)
        else:
            parameter.copy_(0.2 * noise(parameter) + (0 if name.endswith("bias") else 1))
    for part in module.modules():
        if isinstance(part, nn.BatchNorm2d) and part.running_mean is not None:
            part.running_mean.copy_(0.2 * noise(part.running_mean))
            part.running_var.copy_((0.3 * noise(part.running_var)).exp())
    return module


def parameter_count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def assert_same_state(a, b):
    torch.testing.assert_close(dict(a), dict(b), rtol=0, atol=0)


def run_script(script, *arguments):
    """As from the shell, but in this process, which has paid for the imports already."""
    command, path = [str(script), *map(str, arguments)], [str(script.parent), *sys.path]
    with (
        mock.patch.multiple(sys, argv=command, path=path),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
    ):
        runpy.run_path(str(script), run_name="__main__")
