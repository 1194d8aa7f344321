"""Fixtures for the RT-DETR of `transformers`."""

import pytest

from tests.helpers import redraw


@pytest.fixture(scope="session")
def oracle():
    """The RT-DETR-R18 of `transformers`, whose own starting weights would hide wrong wiring."""
    from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig

    backbone = RTDetrResNetConfig(
        hidden_sizes=[64, 128, 256, 512], depths=[2] * 4, layer_type="basic", out_indices=[2, 3, 4]
    )
    config = RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[128, 256, 512],
        hidden_expansion=0.5,
        decoder_layers=3,
        num_labels=10,
        freeze_backbone_batch_norms=False,
    )
    return redraw(RTDetrForObjectDetection(config)).eval()


@pytest.fixture(scope="session")
def oracle_file(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("transformers")
    oracle.save_pretrained(folder)
    return folder / "model.safetensors"
