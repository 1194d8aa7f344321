"""The parts of a DETR, against slow versions and against the RT-DETR of `transformers`."""

import io

import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close
from torchvision.ops import box_convert, box_iou

from rsdet_blocks import AIFI, CloseLook, DeformableAttention, DetailMap, DyT, OverlapHint
from rsdet_blocks.testing import check_block, relative_error
from tests.helpers import redraw


def test_aifi_is_a_sound_block():
    check_block(lambda width: AIFI(width, norm=DyT), 16)


def test_deformable_attention_equals_that_of_transformers():
    from transformers.models.rt_detr import modeling_rt_detr as host

    ours = redraw(DeformableAttention(16, heads=4, levels=2, points=3))
    config = host.RTDetrConfig(d_model=16, num_feature_levels=2, disable_custom_kernels=True)
    theirs = host.RTDetrMultiscaleDeformableAttention(config, num_heads=4, n_points=3)
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    sizes, queries, boxes = [(6, 5), (3, 4)], torch.randn(2, 7, 16), torch.rand(2, 7, 4)
    maps = [torch.randn(2, 16, *size) for size in sizes]
    expected, _ = theirs(
        queries,
        encoder_hidden_states=torch.cat([x.flatten(2).mT for x in maps], dim=1),
        reference_points=boxes[:, :, None],
        spatial_shapes=torch.tensor(sizes),
        spatial_shapes_list=sizes,
    )
    assert_close(ours(queries, boxes, maps), expected)


@pytest.mark.parametrize("turned", [False, True])
def test_a_close_look_reads_a_grid_over_its_box(turned):
    """On a map whose two channels hold each pixel's own place, it sees where it has looked."""
    look, seen = CloseLook(4, channels=2, points=3, reach=2), []
    across, down = ((torch.arange(side) + 0.5) / side for side in (30, 20))
    places = torch.stack(torch.meshgrid(across, down, indexing="xy"))[None]
    first, second = torch.tensor([[0.1, 0.05], [-0.1, 0.2]] if turned else [[0.1, 0], [0, 0.2]])
    box = [0.5, 0.4, *first, *second] if turned else [0.5, 0.4, 0.1, 0.2]
    look.layers[0].register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    look(torch.tensor([[box]]), places)
    steps = torch.cartesian_prod(*[torch.tensor([-1.0, 0, 1])] * 2)
    assert_close(
        seen[0].view(2, 9).T, torch.tensor([0.5, 0.4]) + steps @ torch.stack([first, second])
    )


def test_the_detail_map_adds_the_context_of_each_cell():
    detail = redraw(DetailMap(3, 5, 4, norm=None))
    fine, context = torch.randn(1, 3, 4, 6), torch.randn(1, 5, 2, 3)
    repeated = context.repeat_interleave(2, 2).repeat_interleave(2, 3)
    assert_close(detail(fine, context), F.relu(detail.fine(fine) + detail.context(repeated)))


@given(st.integers(0, 3), st.integers(1, 12))
def test_the_hint_goes_by_the_highest_iou_with_a_better_query(free, ranked):
    hint, boxes = OverlapHint(3), 0.3 + 0.3 * torch.rand(1, free + ranked, 4).double()
    corners = box_convert(boxes[0, free:], "cxcywh", "xyxy")
    iou = box_iou(corners, corners)
    tenths = [int(10 * max(iou[rank, :rank], default=0)) for rank in range(ranked)]
    assert_close(hint(boxes, ranked)[0], hint.weight[[0] * free + tenths])
    assert_close(hint(boxes[..., :2], ranked, iou[None]), hint(boxes, ranked))


class AllParts(nn.Module):
    def __init__(self):
        super().__init__()
        self.detail, self.look, self.hint = DetailMap(8, 8), CloseLook(8), OverlapHint(8)
        self.attention = DeformableAttention(8, heads=2, levels=1)

    def forward(self, x, boxes):
        queries = self.hint(boxes) + self.look(boxes, self.detail(x, x[:, :, ::2, ::2]))
        return self.attention(queries, boxes, [x])


def inputs(batch, device="cpu"):
    return torch.randn(batch, 8, 6, 4, device=device), torch.rand(batch, 5, 4, device=device)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_they_compile_and_export_with_a_free_batch():
    model, file, names = redraw(AllParts()).eval(), io.BytesIO(), ["x", "boxes"]
    axes = {name: {0: "batch"} for name in names}
    torch.onnx.export(model, inputs(2), file, input_names=names, dynamic_axes=axes, dynamo=False)
    given = inputs(3)
    feed = {name: tensor.numpy() for name, tensor in zip(names, given, strict=True)}
    (exported,) = onnxruntime.InferenceSession(file.getvalue()).run(None, feed)
    assert_close(torch.from_numpy(exported), model(*given), rtol=1e-4, atol=1e-5)
    assert_close(torch.compile(model, fullgraph=True, backend="eager")(*given), model(*given))


def test_they_learn_under_autocast(device):
    model, given = redraw(AllParts()).to(device).eval(), inputs(2, device)
    with torch.autocast(device, torch.bfloat16):
        low = model(*given)
    assert relative_error([low], [model(*given)]) < 0.03
    low.sum().backward()
    assert all(parameter.grad.any() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x, b: m.hint(b[0]), r"boxes must have the shape \(batch, queries, 4\)"),
        (lambda m, x, b: m.hint(b, 6), "at most the 5 queries"),
        (lambda m, x, b: m.look(b[..., :3], x), "4 or 6"),
        (lambda m, x, b: m.look(b, x), r"CloseLook expects .*\(batch, 16, height"),
        (lambda m, x, b: m.attention(b, b, [x]), r"queries must have the shape \(2, 5, 8\)"),
        (lambda m, x, b: m.attention(m.hint(b), b, [x, x]), "a list of 1"),
    ],
)
def test_wrong_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(AllParts(), *inputs(2))


def test_inputs_may_be_named_in_any_order():
    look, boxes, detail = CloseLook(8), torch.rand(2, 3, 4), torch.randn(2, 16, 5, 5)
    assert torch.equal(look(detail=detail, boxes=boxes), look(boxes, detail))
    with pytest.raises(ValueError, match="boxes must have the shape"):
        look(detail=detail, boxes=boxes[0])


@pytest.mark.parametrize("kind", [AIFI, CloseLook, DeformableAttention, OverlapHint])
def test_a_reset_part_starts_as_a_new_one(kind):
    new, reset = kind(64), redraw(kind(64))
    reset.reset_parameters()
    for expected, found in zip(new.parameters(), reset.parameters(), strict=True):
        assert_close(found.norm(), expected.norm(), rtol=0.3, atol=0)
