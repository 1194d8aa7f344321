"""`insert`, in the models of three other libraries."""

import copy
import io
import pickle

import onnxruntime
import pytest
import timm
import torch
import torchvision
from timm.layers.cbam import CbamModule
from torch import nn
from torch.testing import assert_close

from rsdet_blocks import C3K2, CAA, EUCB, FCM, LSK, HybridEncoder, fuse, insert
from tests.helpers import assert_same_state, redraw


def fcos():
    from torchvision.models.detection import FCOS, backbone_utils

    body = backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, trainable_layers=5
    )
    anchors = torchvision.models.detection.anchor_utils.AnchorGenerator([[8]] * 5, [[1.0]] * 5)
    model = FCOS(body, 3, min_size=64, max_size=64, anchor_generator=anchors, score_thresh=0)
    return model, LSK, "backbone.body.layer2", 128


def convnext():
    model = timm.create_model("convnext_atto", depths=[1] * 4, ls_init_value=1)
    return model, CbamModule, "stages.1", 80


def transformers_backbone():
    from transformers import ResNetBackbone, ResNetConfig

    config = ResNetConfig(embedding_size=8, hidden_sizes=[8, 12], depths=[1, 1], layer_type="basic")
    return ResNetBackbone(config), FCM, "encoder.stages.0", 8


def opened(model):
    for name, parameter in model.named_parameters():
        if name.endswith("inserted.gain.weight"):
            nn.init.ones_(parameter)
    return model


@pytest.mark.parametrize("host", [fcos, convnext, transformers_backbone])
def test_a_model_keeps_its_outputs_and_keys_and_then_learns(host):
    (model, kind, after, width), images = host(), torch.rand(2, 3, 64, 64)
    old, expected = copy.deepcopy(model.state_dict()), model.eval()(images)
    block = insert(model.train(), kind, after=after, example=images)
    assert isinstance(block, kind)
    assert all(part.training for part in model.modules())
    assert_same_state({key: model.state_dict()[key] for key in old}, old)
    missing, unexpected = model.load_state_dict(old, strict=False)
    assert all(key.startswith(f"{after}.inserted.") for key in missing)
    assert not unexpected
    assert model.state_dict()[f"{after}.inserted.gain.weight"].shape == (width,)
    assert_close(model.eval()(images), expected, rtol=0, atol=0)

    output = opened(model)(images)
    output = output[0]["scores"] if host is fcos else output if host is convnext else output[0][0]
    output.sin().sum().backward()
    assert all(parameter.grad is not None for parameter in block.parameters())
    assert any(parameter.grad.any() for parameter in block.parameters())


def small_model():
    return redraw(
        nn.Sequential(nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)), C3K2(8))
    ).eval()


@pytest.fixture(params=["0", "0.0", "1"], ids=["a Sequential", "a convolution", "a block"])
def changed(request):
    """A model with two blocks after one layer, an input, and the output worked out by hand."""
    model, x = small_model(), torch.randn(2, 3, 8, 8)
    plain, after = copy.deepcopy(model), request.param
    blocks = [insert(model, kind, after=after, example=x) for kind in (CAA, FCM)]
    for block in blocks:
        plain.get_submodule(after).register_forward_hook(lambda _, __, y, b=block: y + b(y))
    return opened(model), x, plain(x)


@pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)
def test_the_result_is_an_ordinary_model(changed):
    model, x, expected = changed
    torch.compiler.reset()
    versions = [
        model,
        pickle.loads(pickle.dumps(model)),
        fuse(model),
        torch.fx.symbolic_trace(model),
        torch.jit.script(model),
        torch.compile(model, fullgraph=True, backend="eager"),
        torch.export.export(model, (x,)).module(),
    ]
    for version in versions:
        assert_close(version(x), expected, rtol=1e-4, atol=1e-5)
    torch.onnx.export(model, (x,), file := io.BytesIO(), input_names=["x"], dynamo=False)
    (y,) = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": x.numpy()})
    assert_close(torch.from_numpy(y), expected, rtol=1e-4, atol=1e-5)

    twin = copy.deepcopy(model)
    redraw(model, seed=1)  # a copy runs its own blocks
    assert_close(twin(x), expected)


def test_it_trains_under_ddp():
    """A second step fails if a parameter had no part in the first."""
    model, x = small_model().train(), torch.randn(2, 3, 8, 8)
    block = insert(model, LSK, after="1", example=x)
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        wrapped, optimizer = (
            nn.parallel.DistributedDataParallel(model),
            torch.optim.SGD(model.parameters(), 0.1),
        )
        for _ in range(2):
            wrapped(x).sin().mean().backward()
            optimizer.step()
    finally:
        torch.distributed.destroy_process_group()
    assert all(parameter.grad.any() for parameter in block.parameters())


def test_it_takes_the_dtype_and_device_and_bears_a_block_that_works_in_place(device):
    model, x = small_model().to(device).double(), torch.randn(2, 3, 8, 8, device=device).double()
    expected = model(x)
    insert(model, lambda c: nn.Sequential(nn.ReLU(True), nn.Conv2d(c, c, 1)), after="0", example=x)
    assert {(p.dtype, p.device) for p in model.parameters()} == {(x.dtype, x.device)}
    assert torch.equal(model(x), expected)


@pytest.mark.parametrize(
    "after",
    [
        "upsamples.0",
        "upsamples.0.pointwise",
        "inputs.0",
        "top_down.0.expand",
        "top_down.0.expand.conv",
    ],
)
def test_fuse_merges_no_layers_across_an_inserted_block(after):
    neck, maps = redraw(HybridEncoder([4, 4], 8)).eval(), [torch.randn(2, 4, n, n) for n in (6, 3)]
    insert(neck, CAA, after=after, example=maps)
    assert_close(fuse(opened(neck))(maps), neck(maps), rtol=1e-4, atol=1e-4)


class Parallel(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)

    def forward(self, x):
        return sum(child(x) for child in self.children())


@pytest.mark.parametrize(
    ("block", "after", "message"),
    [
        (FCM, "layer2", r"has no layer 'layer2'.*: 0, 0\.a, 0\.b, 2$"),
        (FCM, "1", "'1' can't take a block"),
        (FCM, "4", "'4' can't take a block"),
        (FCM, "0", "runs its children in its own way"),
        (EUCB, "2", r"must keep the shape \(1, 4, 6, 6\) of 2, and gives \(1, 4, 12, 12\)"),
        (FCM(4), "2", "builds a module from the channels"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(block, after, message):
    shared = nn.ReLU()
    model = nn.Sequential(Parallel(), shared, nn.Conv2d(3, 4, 1), shared, nn.Flatten())
    before = repr(model)
    with pytest.raises((TypeError, ValueError), match=message):
        insert(model, block, after=after, example=torch.rand(1, 3, 6, 6))
    assert repr(model) == before
    assert not any(part._forward_hooks for part in model.modules())


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Picking(nn.Sequential):
    def forward(self, x):
        return self[0](x).relu()


def test_a_sequential_with_its_own_forward_gets_the_block_after_all_of_it():
    model, x = nn.Sequential(Picking(nn.Conv2d(3, 3, 1))), torch.randn(2, 3, 6, 6)
    y, block = model(x), insert(model, CAA, after="0", example=x)
    assert_close(opened(model)(x), y + block(y))


@pytest.mark.parametrize(
    ("model", "after"),
    [
        (nn.Sequential(Residual(nn.Conv2d(3, 3, 1))), "0"),
        (torchvision.models.DenseNet(2, (1,), 4), "features.denseblock1"),
    ],
)
def test_a_layer_that_would_run_the_block_inside_itself_is_refused(model, after):
    before = repr(model)
    with pytest.raises(ValueError, match="runs its children in its own way"):
        insert(model, CAA, after=after, example=torch.rand(1, 3, 16, 16))
    assert repr(model) == before


@pytest.mark.parametrize("part", ["norm", "mlp", "mlp.act"])
def test_a_layer_with_its_channels_last_is_refused(part):
    model = nn.Sequential(timm.models.convnext.ConvNeXtBlock(8))
    with pytest.raises(ValueError, match=r"can't take a block.*: 0, 0\.conv_dw, 0\.shortcut"):
        insert(model, CAA, after=f"0.{part}", example=torch.rand(1, 8, 6, 6))


def test_an_earlier_hook_that_collects_features_sees_the_block():
    model, x, seen = small_model(), torch.randn(2, 3, 8, 8), []
    model[1].register_forward_hook(lambda _, __, y: seen.append(y))
    insert(model, CAA, after="1", example=x)
    assert torch.equal(opened(model)(x), seen[-1])


def test_under_autocast_the_weights_stay_in_fp32():
    model, x = small_model(), torch.randn(2, 3, 8, 8)
    with torch.autocast("cpu"):
        insert(model, CAA, after="1", example=x)
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}


@pytest.mark.parametrize("stored", [False, True])
def test_compile_does_not_reuse_the_graph_of_the_model_without_the_block(stored):
    plain, x = nn.Sequential(nn.Conv2d(3, 4, 1)).eval(), torch.randn(2, 3, 4, 4)

    def with_block():
        insert(model := copy.deepcopy(plain), nn.BatchNorm2d, after="0", example=x)
        return opened(model)

    data = pickle.dumps(with_block())
    torch.compiler.reset()
    with torch._dynamo.config.patch(skip_nnmodule_hook_guards=True):  # as in a new process
        torch.compile(plain, backend="eager")(x)
        model = pickle.loads(data) if stored else with_block()
        for each in (plain, model):
            assert_close(torch.compile(each, backend="eager")(x), each(x))


@pytest.mark.parametrize("used", [False, True], ids=["new", "used"])
def test_a_transformers_backbone_gives_the_map_after_the_block(used):
    """It collects its maps with hooks, which it registers in its first call."""
    from transformers import ConvNextBackbone, ConvNextConfig

    config = ConvNextConfig(num_stages=2, hidden_sizes=[4, 8], depths=[1, 1], out_indices=[1, 2])
    model, x, seen = ConvNextBackbone(config).eval(), torch.rand(1, 3, 16, 16), []
    if used:
        model(x)
    insert(model, CAA, after="encoder.stages.0", example=x)
    model.encoder.stages[1].register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    found = opened(model)(x).feature_maps[0]
    assert_close(found, model.hidden_states_norms["stage1"](seen[0]))
