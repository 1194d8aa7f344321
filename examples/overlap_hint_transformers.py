"""Overfit four images with the RT-DETR of `transformers`, without and with the overlap hint."""

import argparse

import torch
from handful import Handful
from overfit_transformers import fit, report, small_rtdetr

from rsdet_blocks import OverlapHint


def add_hint(model):
    decoder, ranked = model.model.decoder, model.config.num_queries
    decoder.hint = OverlapHint(model.config.d_model)

    def before_layer(layer, args, kwargs):
        queries, boxes = args[0], kwargs["reference_points"][:, :, 0]
        return (queries + decoder.hint(boxes, ranked), *args[1:]), kwargs

    for layer in decoder.layers:
        layer.register_forward_pre_hook(before_layer, with_kwargs=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="a dataset that rsdet reads")
for name, default in {"--steps": 100, "--size": 224, "--seed": 0}.items():
    parser.add_argument(name, type=int, default=default)
options = parser.parse_args()

data = Handful(options.data, options.size)
for hinted in (False, True):
    print("With the hint" if hinted else "Without the hint")
    torch.manual_seed(options.seed)
    model = small_rtdetr(data.num_classes)
    if hinted:
        add_hint(model)
    fit(model, data, options.steps)
    report(model, data)
