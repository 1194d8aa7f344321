"""ORSSO-DETR beside the RT-DETR-R18 of `transformers`, and beside Ultralytics' models."""

import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from io import BytesIO
from multiprocessing import get_context
from typing import Any, cast

import torch
from contest import Bench, Call, Contest, flops_of, inference
from profiles import openvino_shares
from report import peak_gib
from torch import Tensor, nn

import rsdet_reference  # loads its parts on first use, so the blocks are measured without them
from rsdet_blocks import fuse, speed_up_training, use_kernels

CLASSES = 10
NEEDED = ("rsdet_reference.models",)


def their_rtdetr() -> nn.Module:
    from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig

    backbone = RTDetrResNetConfig(
        hidden_sizes=[64, 128, 256, 512], depths=[2] * 4, layer_type="basic", out_indices=[2, 3, 4]
    )
    shape = {"encoder_in_channels": [128, 256, 512], "hidden_expansion": 0.5, "decoder_layers": 3}
    config = RTDetrConfig(
        backbone_config=backbone, num_labels=CLASSES, freeze_backbone_batch_norms=False, **shape
    )
    return RTDetrForObjectDetection(config)


def ultralytics_models() -> dict[str, nn.Module]:
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0")
    threads = torch.get_num_threads()
    from ultralytics.nn import tasks

    torch.set_num_threads(threads)
    return {
        "YOLO11s": tasks.DetectionModel("yolo11s.yaml", nc=CLASSES, verbose=False),
        "RT-DETR-L": tasks.RTDETRDetectionModel("rtdetr-l.yaml", nc=CLASSES, verbose=False),
    }


class Outputs(nn.Module):
    """A rival's first two results, which are its boxes and scores."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Any:
        results = self.model(images)
        return (results.logits, results.pred_boxes) if hasattr(results, "logits") else results[0]


@torch.no_grad()
def settled(model: nn.Module, x: Tensor) -> nn.Module:
    """With statistics from one batch. Without them values would shrink into slow denormals."""
    norms = [part for part in model.eval().modules() if isinstance(part, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1
    model(x)
    return model.eval()


def detectors(bench: Bench) -> Iterator[Contest]:
    if not bench.has(*NEEDED):
        return
    x = torch.rand(1, 3, bench.size, bench.size, device=bench.device)
    rivals = {}
    if bench.has("transformers"):
        rivals["transformers"] = Outputs(settled(their_rtdetr().to(bench.device), x)).eval()
    model = settled(rsdet_reference.build_model("orsso-detr", CLASSES).to(bench.device), x)
    fused = fuse(model)
    calls = {name: inference(side, x) for name, side in (rivals | {"ours": fused}).items()}
    targets = {"ours": 1.3}
    others = ultralytics_models() if bench.has("ultralytics") else {}
    for name, other in others.items():
        others[name] = Outputs(settled(other.to(bench.device), x).fuse(verbose=False)).eval()  # type: ignore[operator]
        calls[f"Ultralytics {name}"] = inference(others[name], x)

    profiles: dict[str, Any] = {}
    if bench.cuda:
        from rsdet_reference.config import DetectorOptions
        from rsdet_reference.inference.network import Network

        for name in rivals:
            calls[f"{name}, bf16"] = torch.autocast("cuda", torch.bfloat16)(calls[name])
        network: Any = Network(cast(Any, model), DetectorOptions())
        calls["ours, as Detector runs it"] = network.in_its_precision()(inference(network.model, x))
        half, targets = fuse(model).bfloat16(), {"ours, bf16, graph": 3}
        calls["ours, bf16, graph"] = _graphed(half, x.bfloat16())
        if bench.has("triton"):
            calls["ours, bf16, graph, Triton"] = _graphed(use_kernels(fuse(half)), x.bfloat16())
    elif bench.has("onnx", "onnxruntime", "openvino", "nncf"):
        smallest = {f"Ultralytics {name}": others[name] for name in [*others][:1]}
        exported, profiles = _exported(fused, rivals | smallest, x)
        calls |= exported
        targets |= {"ours, OpenVINO": 1.7, "ours, OpenVINO int8": 4}
    name = f"Detector, 1×3×{bench.size}×{bench.size}"
    flops = flops_of(inference(model, x))
    yield Contest(name, calls, flops, 0, targets if rivals else {}, 15, profiles)


def _graphed(model: nn.Module, x: Tensor) -> Call:
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # capturing can't wait for kernels to be chosen or compiled
        for _ in range(3):
            model(x)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        results = model(x)

    def replay() -> object:
        graph.replay()
        return model, x, results  # which must live as long as the graph

    return replay


def _exported(
    ours: Any, rivals: dict[str, Any], x: Tensor
) -> tuple[dict[str, Call], dict[str, Any]]:
    from rsdet_reference.exporting.graphs import quantized, to_onnx
    from rsdet_reference.inference.exported import compile_openvino, onnx_session, openvino_core

    graphs = {"ours": to_onnx(ours, x.shape[-1]).SerializeToString()}
    for name, rival in rivals.items():
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            file: Any = BytesIO()
            torch.onnx.export(
                rival, (x,), file, input_names=["images"], opset_version=17, dynamo=False
            )
        graphs[name] = file.getvalue()
    pixels, core = {"images": x.numpy()}, openvino_core()
    calls: dict[str, Call] = {}
    models = {f"{name}, OpenVINO": core.read_model(graph) for name, graph in graphs.items()}
    for name in (name for name in ("ours", "transformers") if name in graphs):
        calls[f"{name}, ONNX Runtime"] = partial(onnx_session(graphs[name]).run, None, pixels)
        models[f"{name}, OpenVINO int8"] = quantized(core.read_model(graphs[name]), [x[0]])
    calls |= {name: partial(compile_openvino(model), pixels) for name, model in models.items()}

    def profile(model: Any) -> dict[str, float]:
        return openvino_shares(compile_openvino(model, PERF_COUNT=True), pixels)

    return calls, {name: partial(profile, model) for name, model in models.items()}


def training_steps(bench: Bench) -> Iterator[Contest]:
    """Forward with the losses, backward, and AdamW, on four images with six objects each."""
    if not bench.has("transformers", *NEEDED):
        return
    sides, peaks = ("transformers", "ours"), {}
    for side in () if bench.cuda else sides:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            peaks[side] = fresh.submit(_peak_of_a_step, side, bench).result()
    forwards = {side: _forward(side, bench) for side in sides}
    calls = {side: _step(*forwards[side]) for side in sides}
    name = f"Training step, 4×3×{bench.size}×{bench.size}"
    flops = 3 * flops_of(forwards["ours"][1])  # torch miscounts grouped convolutions' gradients
    yield Contest(name, calls, flops, 0, {"ours": 1.3}, repeats=3, facts={"peak_gib": peaks})


def _peak_of_a_step(side: str, bench: Bench) -> float | None:
    import transformers.models.rt_detr.modeling_rt_detr  # noqa: F401  (both hold the same imports)

    _step(*_forward(side, bench))()
    return peak_gib()


def _forward(side: str, bench: Bench) -> tuple[nn.Module, Callable[[], Tensor]]:
    """The model, and a call that gives its loss."""
    from rsdet_reference.boxes import Objects

    images = torch.rand(4, 3, bench.size, bench.size, device=bench.device)
    centres = 0.1 + 0.8 * torch.rand(6, 2, device=bench.device)
    labels = torch.arange(6, device=bench.device)
    if side == "ours":  # as `rsdet train` lays it out
        model: nn.Module = rsdet_reference.build_model("orsso-detr", CLASSES)
        speed_up_training(model)
        images = images.contiguous(memory_format=torch.channels_last)
        truth: Any = Objects(torch.cat([centres - 0.05, centres + 0.05], 1) * bench.size, labels)
    else:
        model, boxes = their_rtdetr(), torch.cat([centres, torch.full_like(centres, 0.1)], 1)
        truth = {"boxes": boxes, "class_labels": labels}

    @torch.autocast(bench.device.type, torch.bfloat16, enabled=bench.cuda)
    def loss() -> Tensor:
        if side == "ours":
            return torch.stack([*model(images, [truth] * 4).values()]).sum()
        return model(images, labels=[truth] * 4).loss

    return model.to(bench.device).train(), loss


def _step(model: nn.Module, loss: Callable[[], Tensor]) -> Call:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step() -> None:
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step
