import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from rsdet_blocks import FCM, DyT2d, use_kernels

triton = pytest.importorskip("triton")


def test_values_and_gradients():
    """On the GPU, or else in the interpreter, which must be chosen before Triton is imported."""
    interpret = {} if torch.cuda.is_available() else {"TRITON_INTERPRET": "1"}
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("checks.py")]
    run = subprocess.run(command, env=os.environ | interpret, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-6000:]


def compile_jobs():
    from rsdet_blocks.kernels import dyt, eucb, fcm
    from rsdet_blocks.kernels.launching import map_tiles

    tiles = {"ROWS": dyt.ROWS, "COLUMNS": dyt.COLUMNS}
    yield dyt.forward_kernel, tiles
    yield dyt.backward_kernel, tiles | {"STEPS": dyt.STEPS}
    for layout in (torch.contiguous_format, torch.channels_last):
        x = torch.empty(1, 8, 8, 8, memory_format=layout)
        yield fcm.forward_kernel, map_tiles(x, fcm.ELEMENTS)[2]
        yield fcm.backward_kernel, map_tiles(x, fcm.ELEMENTS)[2]
        yield eucb.forward_kernel, map_tiles(x, eucb.ELEMENTS)[2]


@pytest.mark.parametrize(("capability", "dtype", "ones"), [(80, "fp32", True), (90, "bf16", False)])
def test_compiles_ahead_of_time(capability, dtype, ones, tmp_path, monkeypatch):
    """With `ones`, every size is the constant 1, as Triton makes it for such an argument."""
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    for kernel, constants in compile_jobs():
        constants = constants | {"WIDE": triton.language.float32}
        types = {n: f"*{dtype}" if n.endswith("_ptr") else "i32" for n in kernel.arg_names}
        sizes = [name for name in types if types[name] == "i32" and name not in constants]
        for fixed in ({}, dict.fromkeys(sizes, 1)) if ones else ({},):
            signature = types | dict.fromkeys(constants | fixed, "constexpr")
            source = ASTSource(kernel, signature, constants | fixed)
            compiled = triton.compile(source, GPUTarget("cuda", capability, 32))
            assert f".target sm_{capability}" in compiled.asm["ptx"]
            assert compiled.asm["cubin"]


def test_the_cpu_keeps_the_plain_form_and_the_choice_can_be_undone():
    model, x = torch.nn.Sequential(FCM(8), DyT2d(8)).eval(), torch.randn(1, 8, 4, 4)
    expected, parameters = model(x), list(model.parameters())
    assert use_kernels(model) is model
    assert all(block.uses_kernel for block in model)
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert_close(model(x), expected)
    assert not any(block.uses_kernel for block in use_kernels(model, False))
    assert_close(model(x), expected, rtol=0, atol=0)
