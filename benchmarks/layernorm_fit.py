"""How far `replace_layernorm` moves a pretrained DINOv2's output, with and without its fit."""

import argparse
import copy
import json
from importlib.metadata import version

import torch
from torch import Tensor
from transformers import AutoImageProcessor, AutoModel

from rsdet_blocks import replace_layernorm
from rsdet_reference import read_dataset
from rsdet_reference.data import Sample
from rsdet_reference.imagery import load_image

MODEL = "facebook/dinov2-small"
PARTS = {"last layer and final norm": ["encoder.layer.11", "layernorm"], "whole model": None}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a dataset with training and test images")
    data = read_dataset(parser.parse_args().data)
    processor, original = (
        AutoImageProcessor.from_pretrained(MODEL),
        AutoModel.from_pretrained(MODEL),
    )

    def eight_of(samples: list[Sample]) -> Tensor:
        images = [load_image(s.path) for s in samples[:: max(1, len(samples) // 8)][:8]]
        return processor(images, return_tensors="pt").pixel_values

    example, unseen = eight_of(data.require_split("train")), eight_of(data.require_split("test"))
    expected, rows = original(unseen).last_hidden_state, []
    for part, only in PARTS.items():
        for fitted in (False, True):
            model = copy.deepcopy(original)
            names = replace_layernorm(model, example if fitted else None, only=only)
            output = model(unseen).last_hidden_state
            error = ((output - expected).norm() / expected.norm()).item()
            cosine = torch.cosine_similarity(output, expected, dim=-1).mean().item()
            figures = {"relative_error": round(error, 4), "cosine": round(cosine, 4)}
            rows.append({"part": part, "norms": len(names), "fitted": fitted, **figures})
    versions = {name: version(name) for name in ("rsdet-blocks", "torch", "transformers")}
    report = {"format_version": 1, "model": MODEL, "versions": versions, "rows": rows}
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
