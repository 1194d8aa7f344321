import os

import pytest
import torch

from rsdet_reference import InputError, devices


@pytest.mark.parametrize(
    ("capability", "builds", "usable"),
    [
        ((8, 6), "sm_75 sm_80 sm_90", True),
        ((6, 1), "sm_75 sm_80 compute_90", False),
        ((12, 0), "sm_80 sm_90 sm_100", False),
        ((12, 0), "sm_80 sm_90 compute_90", True),
        ((9, 4), "gfx942", True),
    ],
)
def test_a_gpu_without_kernels_is_passed_over(monkeypatch, capsys, capability, builds, usable):
    answers = {"is_available": True, "device_count": 1, "get_device_name": "GPU"}
    answers |= {"get_device_capability": capability, "get_arch_list": builds.split()}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(devices, "_default_device", devices._default_device.__wrapped__)
    assert devices.pick_device().type == ("cuda" if usable else "cpu")
    if not usable:
        assert "no kernels" in capsys.readouterr().err
        with pytest.raises(InputError, match=r"no kernels.*--device cpu"):
            devices.pick_device("cuda:0")


@pytest.mark.parametrize(("quota", "expected"), [("max 100000", 16), ("250000 100000", 3)])
def test_workers_go_by_the_processes_allowance(tmp_path, monkeypatch, quota, expected):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(devices, "_CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    assert devices.usable_cpus() == expected
