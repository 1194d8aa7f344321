import pytest
import torch
from torch import nn
from torch.testing import assert_close

from rsdet_blocks import OverlapHint
from rsdet_reference import InputError, build_model, model_info
from rsdet_reference.boxes import Objects
from rsdet_reference.models.detr.coder import NormalizedBoxCoder, Predictions, Target
from rsdet_reference.models.detr.denoising import make_noisy_queries
from rsdet_reference.models.detr.geometry import to_corners
from rsdet_reference.models.detr.matcher import match_one_to_one, match_several
from tests.helpers import parameter_count, redraw

CODER = NormalizedBoxCoder(torch.ones(2))
SWITCHES = {"E": "eucb", "D": "dyconv", "C": "c3k2", "F": "fcm", "T": "dyt"}
ABLATION = {
    "": 20_094_584,
    "E": 20_231_800,
    "D": 20_620_928,
    "C": 18_975_864,
    "F": 20_513_406,
    "T": 20_094_586,
    "ED": 20_758_144,
    "DC": 19_502_208,
    "CF": 19_394_686,
    "DF": 21_039_750,
    "EF": 20_650_622,
    "EDC": 19_639_424,
    "EDF": 21_176_966,
    "EDT": 20_758_146,
    "EDCF": 20_058_246,
    "EDCFT": 20_058_248,
}


def count_without_memory(name, num_classes, **options):
    with torch.device("meta"):
        return parameter_count(build_model(name, num_classes, **options))


@pytest.mark.parametrize(("letters", "expected"), ABLATION.items())
def test_parameter_counts_of_the_ablation(letters, expected):
    switches = {name: letter in letters for letter, name in SWITCHES.items()}
    assert count_without_memory("rtdetr-r18", 10, refine=bool(letters), **switches) == expected


@pytest.mark.parametrize(
    ("name", "classes", "expected"),
    [("orsso-detr", 10, 20_058_248), ("orsso-detr", 4, 20_050_544), ("rtdetr-r18", 80, 20_184_464)],
)
def test_parameter_counts_of_the_presets(name, classes, expected):
    assert count_without_memory(name, classes) == expected


def test_gflops_are_those_of_the_reconstruction_plus_attention():
    attention = 2 * 2 * 256 * (400**2 + 3 * 300**2) / 1e9
    assert model_info("orsso-detr").flops / 1e9 == pytest.approx(60.89 + attention, abs=0.02)


@pytest.mark.parametrize("refine", [False, True])
def test_refine_takes_the_laterals_out_of_the_top_down_path(refine):
    encoder = build_model("orsso-detr-nano", refine=refine).encoder
    maps = [torch.randn(2, c, side, side) for c, side in [(64, 8), (96, 4), (128, 2)]]
    finest, *_, coarsest = encoder(maps)
    for lateral in encoder.laterals:
        assert isinstance(lateral.act, nn.ReLU if refine else nn.SiLU)
        to_finest, to_coarsest = (
            torch.autograd.grad(y.sum(), lateral.conv.weight, retain_graph=True, allow_unused=True)
            for y in (finest, coarsest)
        )
        assert (to_finest[0] is None) == refine
        assert to_coarsest[0] is not None


def test_padding_leaves_boxes_in_the_pixels_of_the_input():
    model, image = redraw(build_model("orsso-detr-nano")).eval(), torch.rand(1, 3, 70, 100)
    padded = nn.functional.pad(image, (0, 28, 0, 26))
    with torch.no_grad():
        (found,), (expected,) = model.detect(image, 0), model.detect(padded, 0)
        assert_close(vars(found), vars(expected), rtol=1e-4, atol=1e-3)


def test_more_objects_than_queries_raise_the_query_count():
    model = build_model("orsso-detr-nano")
    model.adapt_to([Objects(torch.zeros(n, 4), torch.zeros(n)) for n in (3, 140)])
    assert model(torch.rand(1, 3, 128, 128)).logits.shape[1] == 140


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("orsso", {}, "no model 'orsso'; choose from orsso-detr"),
        ("orsso-detr", {"fmc": False}, "no option 'fmc'; it has .*fcm"),
        ("orsso-detr", {"num_classes": 0}, "num_classes must be at least 1"),
        ("orsso-detr", {"backbone": "vit_tiny_patch16_224"}, "strides 8, 16 and 32"),
        ("orsso-detr", {"backbone": "hf-hub:timm/resnet18.a1_in1k"}, "no timm model"),
    ],
)
def test_wrong_options_are_named(name, options, message):
    with pytest.raises(InputError, match=message):
        build_model(name, **options)


def test_noisy_queries_lie_near_and_far():
    target = Target(
        torch.tensor([[0.5, 0.5, 0.2, 0.1], [0.4, 0.6, 0.1, 0.2]]), torch.tensor([3, 7])
    )
    noisy = make_noisy_queries([target], CODER, num_classes=10, pairs=2000)
    boxes = noisy.boxes.view(1000, 2, 2, 4)  # group, positive or negative, object
    shifts = (to_corners(boxes) - to_corners(target.boxes)).abs() / target.boxes[:, 2:].repeat(1, 2)
    assert 0.49 < shifts[:, 0].max() < 0.501
    assert 0.99 < shifts[:, 1].max() < 1.001
    relabelled = (noisy.labels.view(-1, 2) != target.labels).float().mean()
    assert relabelled == pytest.approx(0.25 * 0.9, abs=0.03)


def boxes_at(*xs):
    return torch.tensor([[x, 0.5, 0.2, 0.2] for x in xs])


def test_matching_minimises_the_total_and_not_each_pair():
    predictions = Predictions(torch.zeros(1, 2, 1), boxes_at(0.44, 0.3)[None])
    (match,) = match_one_to_one(
        predictions, [Target(boxes_at(0.4, 0.5), torch.zeros(2).long())], CODER
    )
    assert (match.queries.tolist(), match.objects.tolist()) == ([0, 1], [1, 0])


def test_dense_matching_gives_a_contested_cell_to_the_nearer_object():
    predictions = Predictions(torch.zeros(1, 4, 1), boxes_at(0.38, 0.47, 0.53, 0.9)[None])
    (match,) = match_several(
        predictions, [Target(boxes_at(0.4, 0.5), torch.zeros(2).long())], CODER, 2
    )
    assert (match.queries.tolist(), match.objects.tolist()) == ([0, 1, 2], [0, 1, 1])


def test_a_step_copies_its_matching_costs_to_the_host_once(monkeypatch):
    model, copies, to_host = build_model("orsso-detr-nano"), [], torch.Tensor.cpu
    monkeypatch.setattr(torch.Tensor, "cpu", lambda x: copies.append(x) or to_host(x))
    objects = [Objects(torch.tensor([[4.0, 4, 20, 30]] * n), torch.arange(n)) for n in (1, 2)]
    model(torch.rand(2, 3, 64, 64), objects)
    assert [costs.shape for costs in copies] == [(3 * 84, 3)]  # 3 sets of predictions, 3 objects


def test_the_overlap_hint_looks_only_at_better_queries():
    hint, noisy = OverlapHint(4), boxes_at(0.4)
    boxes = torch.cat([noisy, boxes_at(0.4, 0.8, 0.41, 0.91)])[None]  # IoUs of 0.90 and 0.29
    assert_close(hint(boxes, ranked=4)[0], hint.weight[[0, 0, 0, 9, 2]])
