"""Draw FCM's gates and CondConv's routing weights, as hooks get them from a trained model."""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import interpolate

from rsdet_reference import read_dataset
from rsdet_reference.imagery import load_image
from rsdet_reference.models.weights import load_model

HOOKED = {
    "pixels": "encoder.fcms.1.pixel_weights",
    "channels": "encoder.fcms.1.channel_weights",
    "routing": "encoder.downsamples.0.mix.routing_weights",
}
SCENES = 3


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="of an ORSSO-DETR")
    parser.add_argument("data", help="a dataset with test images")
    parser.add_argument("--out", type=Path, default=Path("gates.png"))
    options = parser.parse_args()

    model, card = load_model(options.weights)
    seen: dict[str, Tensor] = {}
    for key, name in HOOKED.items():
        model.get_submodule(name).register_forward_hook(
            lambda _, __, y, key=key: seen.update({key: y})
        )
    samples = read_dataset(options.data).require_split("test")[:SCENES]
    scenes = [load_image(sample.path)[None] / 255 for sample in samples]
    images = torch.cat([interpolate(scene, card.size, mode="bilinear") for scene in scenes])
    model.eval()(images)

    figure = Figure(figsize=(10, 2.2 * len(images)), layout="constrained")
    rows = figure.subplots(len(images), 4, squeeze=False)
    for index, (scene, pixels, channels, routing) in enumerate(rows):
        scene.imshow(images[index].permute(1, 2, 0))
        figure.colorbar(pixels.imshow(seen["pixels"][index, 0]), ax=pixels)
        for axes, key in ((channels, "channels"), (routing, "routing")):
            values = seen[key][index].flatten()
            axes.bar(range(len(values)), values, color="#4477aa")
            axes.set(ylim=(0, 1), xlabel="expert" if key == "routing" else "channel")
        routing.set_xticks(range(seen["routing"].shape[1]))
        scene.set_axis_off()
        pixels.set_axis_off()
    titles = "scene", "FCM: pixel_weights", "FCM: channel_weights", "CondConv: routing_weights"
    for axes, title in zip(rows[0], titles, strict=True):
        axes.set_title(title, fontsize=10)
    figure.savefig(options.out, dpi=80)


if __name__ == "__main__":
    main()
