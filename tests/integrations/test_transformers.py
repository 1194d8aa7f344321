import copy
import json
import pickle
import re

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import rsdet_blocks as blocks
from rsdet_blocks import DyT, DyT2d, fuse, replace_layernorm
from rsdet_blocks.catalog import BLOCKS
from rsdet_blocks.integrations.transformers import from_pretrained, to_orsso_detr
from rsdet_reference import build_model
from rsdet_reference.models.detr.published import rename
from tests.helpers import assert_same_state, parameter_count, redraw

SWITCHES = ("eucb", "dyconv", "c3k2", "fcm", "dyt", "refine")
OFF = dict.fromkeys(SWITCHES, False)
IMAGES = torch.rand(2, 3, 128, 160)
LABELS = [{"class_labels": torch.tensor([3]), "boxes": torch.tensor([[0.5, 0.5, 0.2, 0.3]])}] * 2


@pytest.fixture
def model(oracle):
    return copy.deepcopy(oracle)


def as_in_the_reference(tensors):
    moves = [
        (r"top_down\.(\d)\.(upsample|fcm)\.", r"\2s.\1."),
        (r"bottom_up\.0\.lateral", "laterals.1"),
        (r"bottom_up\.1\.lateral", "laterals.0"),
        (r"\.fusion\.", "."),
    ]
    theirs = {}
    for name, tensor in tensors.items():
        bottleneck = re.fullmatch(r"(.*)(\.bottlenecks\.0\.\d\..*)", name)
        name = next(iter(rename({bottleneck[1] + "." if bottleneck else name: tensor})))
        name += bottleneck[2][1:] if bottleneck else ""
        for pattern, replacement in moves:
            name = re.sub(pattern, replacement, name)
        theirs[name] = tensor
    return theirs


@pytest.mark.parametrize("on", [SWITCHES, (), *((name,) for name in SWITCHES)], ids=str)
@torch.no_grad()
def test_equals_the_reference_model(model, on):
    switches = OFF | dict.fromkeys(on, True)
    to_orsso_detr(model, **switches)
    reference = build_model("orsso-detr", 10, **switches).eval()
    reference.load_state_dict(as_in_the_reference(redraw(model).state_dict()))
    assert parameter_count(model) == parameter_count(reference)
    maps = list(model(IMAGES).encoder_last_hidden_state)
    assert_close(maps, reference.encoder(reference.backbone(IMAGES)), rtol=1e-4, atol=1e-4)


def test_all_but_the_named_layers_keep_their_weights(model):
    before = {parameter: parameter.clone() for parameter in model.parameters()}
    config, layer = model.config, model.model.encoder.aifi[0].layers[0]
    norms = layer.self_attn_layer_norm, layer.final_layer_norm
    new = to_orsso_detr(model)
    for dyt, norm in zip((layer.self_attn_layer_norm, layer.final_layer_norm), norms, strict=True):
        before |= {dyt.weight: norm.weight, dyt.bias: norm.bias}
    assert config.activation_function == "silu"  # another model may share it
    assert all(new.values())
    for name, parameter in model.named_parameters():
        assert name.startswith(tuple(new)) != (parameter in before), name
        assert parameter not in before or torch.equal(parameter, before[parameter])
    assert not any(part.training for part in model.modules())


def test_residual_blocks_keep_the_outputs_and_learn(model, oracle, tmp_path):
    new = to_orsso_detr(model, residual=True)
    assert {name.rpartition(".")[2] for name in new} == {"upsample", "fcm", "mix"}
    with torch.no_grad():
        maps = (m(IMAGES).encoder_last_hidden_state for m in (model, oracle))
        assert_close(*maps, rtol=1e-4, atol=1e-4)

    model.requires_grad_(False)
    added = [p.requires_grad_() for n, p in model.named_parameters() if n.startswith(tuple(new))]
    optimizer = torch.optim.AdamW(added, 1e-3)
    for _ in range(2):
        optimizer.zero_grad()
        model(IMAGES, labels=LABELS).loss.backward()
        optimizer.step()
    assert all(parameter.grad.any() for parameter in added)
    model.save_pretrained(tmp_path)
    assert_same_state(from_pretrained(tmp_path).state_dict(), model.state_dict())


def test_trains_saves_and_loads(oracle, oracle_file, tmp_path):
    model = type(oracle).from_pretrained(oracle_file.parent)
    to_orsso_detr(model, fcm=False)
    for round_ in ("first", "second"):
        model.train()(IMAGES, labels=LABELS).loss.backward()
        assert all(p.grad.isfinite().all() for p in model.model.encoder.parameters())
        torch.optim.AdamW(model.parameters(), 1e-4).step()
        model.save_pretrained(tmp_path / round_)

        if round_ == "first":  # as release 0.1 wrote it
            config = json.loads((file := tmp_path / round_ / "config.json").read_text())
            del config["rsdet_blocks"]["switches"]["residual"]
            config["rsdet_blocks"]["format_version"] = 1
            file.write_text(json.dumps(config))
        loaded = from_pretrained(tmp_path / round_)
        assert type(loaded) is type(oracle)
        assert_same_state(loaded.state_dict(), model.state_dict())
        assert_close(loaded(IMAGES).logits, model.eval()(IMAGES).logits)
        model = loaded
    assert_close(pickle.loads(pickle.dumps(model))(IMAGES).logits, model(IMAGES).logits)
    maps = (m(IMAGES).encoder_last_hidden_state for m in (fuse(model), model))
    assert_close(*maps, rtol=1e-3, atol=1e-3)


def test_no_loader_gives_a_wrong_model(model, oracle_file, tmp_path):
    with pytest.raises(ValueError, match="plain RT-DETR"):
        from_pretrained(oracle_file.parent)
    to_orsso_detr(model)
    model.save_pretrained(tmp_path)
    with pytest.raises(KeyError, match=r"load it with rsdet_blocks\.integrations"):
        type(model).from_pretrained(tmp_path)

    tensors = load_file(tmp_path / "model.safetensors")
    kept = {name: value.clone() for name, value in tensors.items() if ".fcm." not in name}
    save_file(kept, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(ValueError, match=r"lacks .*\.fcm\."):
        from_pretrained(tmp_path)

    config = json.loads((tmp_path / "config.json").read_text())
    config["rsdet_blocks"]["format_version"] = 99
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="upgrade"):
        from_pretrained(tmp_path)


def test_wrong_models_are_refused(model):
    with pytest.raises(TypeError, match="got a RTDetrModel"):
        to_orsso_detr(model.model)
    to_orsso_detr(model)
    with pytest.raises(ValueError, match="already"):
        to_orsso_detr(model)


def test_replace_layernorm_tells_apart_the_layouts_of_real_convnexts():
    import timm
    import torchvision
    from transformers import ConvNextConfig, ConvNextModel

    small = {"hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4}
    for net in (
        ConvNextModel(ConvNextConfig(**small)),
        timm.create_model("convnext_atto"),
        torchvision.models.convnext_tiny(),
    ):
        names = replace_layernorm(net, torch.rand(2, 3, 32, 32))
        assert {type(net.get_submodule(name)) for name in names} <= {DyT, DyT2d}
        assert DyT2d in map(type, net.modules())
        assert not any(isinstance(part, torch.nn.LayerNorm) for part in net.modules())


def test_blocks_that_a_checkpoint_lacks_get_their_starting_values(tmp_path):
    from transformers import PretrainedConfig, PreTrainedModel

    class Host(PreTrainedModel):
        config_class = PretrainedConfig

        def __init__(self, config, grown=False):
            super().__init__(config)
            self.stem, self.fcm = blocks.CondConv2d(8), blocks.FCM(8, residual=grown)
            kinds = [*BLOCKS.values(), blocks.DeformableAttention, blocks.OverlapHint] * grown
            self.added = torch.nn.ModuleDict({kind.__name__: kind(8) for kind in kinds})
            self.mixed = blocks.CondConvDownsample(8, factorized=True) if grown else None
            self.post_init()

    stored = redraw(Host(PretrainedConfig()))
    stored.save_pretrained(tmp_path)
    torch.use_deterministic_algorithms(True)  # memory without values then holds NaN
    try:
        model = Host.from_pretrained(tmp_path, True)
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())
    assert_same_state(
        {key: model.state_dict()[key] for key in stored.state_dict()}, stored.state_dict()
    )
    x = torch.randn(2, 8, 5, 5)
    assert_close([model.fcm(x), model.mixed.mix(x)], [x, x])
    assert_close(model.added.DyT2d(x), torch.tanh(x / 2))
