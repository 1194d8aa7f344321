import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from rsdet_reference import InputError, build_model
from rsdet_reference.models import starting_weights
from rsdet_reference.models.detr.published import rename
from rsdet_reference.models.starting_weights import start_model
from tests.helpers import assert_same_state, redraw

CLASSES = ["a", "b", "c"]
CLASS_LAYERS = ["selection.class_head", "decoder.class_heads", "noisy_labels"]


def new_layers(capsys):
    return capsys.readouterr().err.split("New layers: ")[1].strip().removesuffix(".").split(", ")


def offline(*_, **__):
    raise ConnectionError("no route")


def test_coco_fills_every_unchanged_layer_and_lists_the_rest(oracle_file, monkeypatch, capsys):
    asked = []
    monkeypatch.setattr(
        starting_weights, "hf_hub_download", lambda *name: asked.append(name) or oracle_file
    )
    model = start_model("orsso-detr", "coco", CLASSES)
    assert asked == [("PekingU/rtdetr_r18vd", "model.safetensors")]

    changed = "upsamples top_down bottom_up fcms downsamples.0.mix downsamples.1.mix"
    changed += " aifi.attention_norm.alpha aifi.feedforward_norm.alpha"
    new = (*CLASS_LAYERS, *(f"encoder.{layer}" for layer in changed.split()))
    assert set(new_layers(capsys)) == set(new)
    published = rename(load_file(oracle_file))
    kept = {name: value for name, value in model.state_dict().items() if not name.startswith(new)}
    assert_same_state(kept, {name: published[name] for name in kept})


def test_a_file_with_frozen_norms_and_heads_at_the_top(oracle_file, tmp_path, capsys):
    tensors = {
        name.replace("model.decoder.bbox_embed", "bbox_embed"): value
        for name, value in load_file(oracle_file).items()
        if "num_batches" not in name
    }
    save_file(tensors, tmp_path / "model.safetensors")
    start_model("rtdetr-r18", str(tmp_path), CLASSES)
    assert new_layers(capsys) == CLASS_LAYERS


def test_an_unfilled_unchanged_layer_is_an_error(oracle_file, tmp_path):
    tensors = load_file(oracle_file)
    del tensors["model.enc_output.0.weight"]
    save_file(tensors, tmp_path / "partial.safetensors")
    with pytest.raises(InputError, match=r"unfilled, such as selection\.embed\.0\.weight"):
        start_model("orsso-detr", str(tmp_path / "partial.safetensors"), CLASSES)


def test_our_own_file_with_the_same_classes(weights, capsys):
    model = start_model("orsso-detr-nano", str(weights), CLASSES)
    assert_same_state(model.state_dict(), load_file(weights))
    assert new_layers(capsys) == ["none"]


def test_as_many_other_classes_get_new_heads(weights, capsys):
    start_model("orsso-detr-nano", str(weights), ["x", "y", "z"])
    assert new_layers(capsys) == CLASS_LAYERS


def test_a_file_of_another_model_is_an_error(weights):
    with pytest.raises(InputError, match="holds another model"):
        start_model("orsso-detr", str(weights), CLASSES)


def test_a_timm_backbone_brings_its_weights_and_normalisation(monkeypatch):
    create = timm.create_model

    def create_offline(name, pretrained=False, **options):
        net = create(name, **options)
        return redraw(net) if pretrained else net

    monkeypatch.setattr(timm, "create_model", create_offline)
    model = start_model("orsso-detr-nano", "timm/resnet18.a1_in1k", CLASSES).eval()
    expected = create_offline("resnet18", True, features_only=True).eval()
    images = torch.rand(1, 3, 64, 64)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    assert_close(model.backbone(images), expected((images - mean) / std)[2:])
    assert model.config.backbone == "resnet18.a1_in1k"


@pytest.mark.parametrize(("init", "more"), [("coco", ", or a timm .*"), ("resnet18.a1_in1k", "")])
def test_an_unreachable_hub_is_an_error_that_names_the_alternatives(init, more, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(starting_weights, "hf_hub_download", offline)
    monkeypatch.setattr(
        timm, "create_model", lambda n, fetch=False, **o: (offline if fetch else create)(n, **o)
    )
    with pytest.raises(InputError, match=f"fetch .*'{init}'.*no route.*none, a local file{more}$"):
        start_model("orsso-detr-nano", init, CLASSES)


def test_an_unknown_init_is_an_error():
    with pytest.raises(InputError, match="neither a file nor a known name"):
        start_model("orsso-detr", "weights/missing.safetensors", CLASSES)


def test_building_downloads_nothing(monkeypatch):
    monkeypatch.setattr("socket.socket.connect", offline)
    assert build_model("orsso-detr-nano", backbone="resnet18.a1_in1k").backbone.channels[0] == 128
