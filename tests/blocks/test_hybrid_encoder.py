import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from rsdet_blocks import HybridEncoder, fuse
from tests.helpers import redraw

SWITCHES = ("eucb", "dyconv", "c3k2", "fcm", "dyt", "refine")


def pyramid(channels, height=17, width=20, round_up=True, batch=2, **placement):
    maps = []
    for count in channels:
        maps.append(torch.randn(batch, count, height, width, **placement))
        height, width = (height + round_up) // 2, (width + round_up) // 2
    return maps


@given(
    channels=st.lists(st.integers(1, 20), min_size=2, max_size=4),
    width=st.integers(2, 21),
    sides=st.tuples(st.integers(8, 21), st.integers(8, 21)),
    round_up=st.booleans(),
    switches=st.fixed_dictionaries(dict.fromkeys(SWITCHES, st.booleans())),
)
def test_any_pyramid(device, channels, width, sides, round_up, switches):
    place = {"device": device, "dtype": torch.float64}
    neck = redraw(HybridEncoder(channels, width, **switches, **place)).eval()
    maps = pyramid(channels, *sides, round_up, **place)
    outputs = neck(maps)
    assert [y.shape for y in outputs] == [(2, width, *x.shape[2:]) for x in maps]

    fused = fuse(neck)
    assert not any(isinstance(part, nn.BatchNorm2d) for part in fused.modules())
    assert_close(fused(maps), outputs)
    assert all(y.is_contiguous() for y in (*outputs, *fused(maps)))
    sum(y.sum() for y in outputs).backward()
    assert all(parameter.grad.isfinite().all() for parameter in neck.parameters())


def test_every_output_sees_every_level():
    maps = [x.requires_grad_() for x in pyramid([3, 5, 7, 9])]
    for y in HybridEncoder([3, 5, 7, 9], 16).eval()(maps):
        assert all(g.any() for g in torch.autograd.grad(y.sum(), maps, retain_graph=True))


def test_each_place_takes_ones_own_layer():
    places = {
        "fcm": ("fcms.1", nn.PReLU),
        "eucb": ("upsamples.1", lambda c: nn.ConvTranspose2d(c, c, 2, 2)),
        "dyconv": ("downsamples.1", lambda c: nn.Conv2d(c, c, 2, 2)),
        "c3k2": ("bottom_up.1", lambda a, b: nn.Conv2d(a, b, 1)),
        "dyt": ("aifi.attention_norm", lambda c: nn.Linear(c, c)),
        "refine": ("laterals.0", nn.BatchNorm2d),
    }
    maps = pyramid([3, 5, 7])
    for switch, (place, make) in places.items():
        neck = redraw(HybridEncoder([3, 5, 7], 8, **{switch: make})).eval()
        layer, outputs = neck.get_submodule(place), neck(maps)
        assert type(layer).__module__.startswith("torch.nn"), switch
        assert torch.autograd.grad(outputs[-1].sum(), layer.weight)[0].any()
        assert_close(fuse(neck)(maps), outputs, rtol=1e-4, atol=1e-4)
    assert not any(HybridEncoder([3, 5], 8, fcm=nn.Identity).fcms.parameters())


@pytest.mark.parametrize("value", ["false", None, 0, nn.Identity(), lambda *_: None])
@pytest.mark.parametrize("switch", SWITCHES)
def test_any_other_value_of_a_switch_is_refused(switch, value):
    with pytest.raises((TypeError, ValueError), match=f"{switch} must be True, False, or a class"):
        HybridEncoder([4, 4], 8, **{switch: value})


@pytest.mark.parametrize("switch", ["eucb", "dyconv"])
def test_a_layer_that_does_not_resample_is_not_padded_to_fit(switch):
    with pytest.raises(ValueError, match="eucb must double a map's sides"):
        HybridEncoder([4, 4], 8, **{switch: nn.Identity})(pyramid([4, 4]))


@pytest.mark.parametrize("on", [True, False])
@pytest.mark.parametrize("norm", ["group", None])
def test_other_norms(norm, on):
    neck = HybridEncoder([3, 5], 16, norm=norm, **dict.fromkeys(SWITCHES, on))
    neck, maps = redraw(neck).double(), pyramid([3, 5], dtype=torch.float64)
    assert not any(isinstance(part, nn.BatchNorm2d) for part in neck.modules())
    assert_close(fuse(neck)(maps), neck(maps))


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
@pytest.mark.parametrize("tool", [torch.fx.symbolic_trace, torch.jit.script], ids=["fx", "script"])
@pytest.mark.parametrize("on", [True, False])
def test_traces_and_scripts(tool, on):
    neck = redraw(HybridEncoder([3, 5, 7], 8, **dict.fromkeys(SWITCHES, on))).eval()
    maps = pyramid([3, 5, 7])
    for version in (neck, fuse(neck)):
        assert_close(tool(version)(maps), neck(maps), rtol=1e-4, atol=1e-4)


def test_compiles_to_one_graph():
    neck, maps = HybridEncoder([3, 5, 7], 16).eval(), pyramid([3, 5, 7])
    assert_close(torch.compile(neck, fullgraph=True, backend="eager")(maps), neck(maps))


@pytest.mark.filterwarnings("ignore")
def test_onnx_with_a_free_batch_size(tmp_path):
    neck, path = redraw(HybridEncoder([3, 5, 7], 16)).eval(), str(tmp_path / "neck.onnx")
    axes = {name: {0: "batch"} for name in "abc"}
    inputs = (pyramid([3, 5, 7]),)
    torch.onnx.export(neck, inputs, path, input_names=[*axes], dynamic_axes=axes, dynamo=False)
    maps = pyramid([3, 5, 7], batch=3)
    feed = {name: x.numpy() for name, x in zip(axes, maps, strict=True)}
    outputs = [torch.from_numpy(y) for y in onnxruntime.InferenceSession(path).run(None, feed)]
    assert_close(outputs, neck(maps), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("maps", "message"),
    [
        (torch.zeros(1, 4, 8, 8), "list of 3 maps, finest first, got a Tensor"),
        (pyramid([4, 4]), "list of 3 maps, finest first, got 2"),
        (pyramid([4, 5, 4]), r"\(batch, 4, height, width\), got \(2, 5"),
        (pyramid([4, 4, 4])[::-1], "each half the size of the last"),
    ],
)
def test_wrong_input_is_named(maps, message):
    with pytest.raises((TypeError, ValueError), match=message):
        HybridEncoder([4, 4, 4], 8)(maps)


def test_wrong_arguments_are_named():
    with pytest.raises(ValueError, match="in_channels must list two levels"):
        HybridEncoder(256)
    with pytest.raises(ValueError, match=r"heads must divide out_channels \(20\)"):
        HybridEncoder([4, 4], 20, heads=8)
