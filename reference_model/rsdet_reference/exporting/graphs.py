"""A model as an ONNX or OpenVINO graph, in fp32 or int8."""

import logging
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from io import BytesIO, StringIO
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rsdet_reference.files import any_failure_as_os_error
from rsdet_reference.inference.exported import import_runtime, openvino_core
from rsdet_reference.models import DetectionModel
from rsdet_reference.models.weights import METADATA_KEY, ModelCard

_OPSET = 17
# By the nodes' names: all but convolutions in the transformers, and the model's own box arithmetic.
_IN_FLOAT = r"^(?!.*/Conv)(boxes|scores|(/model)?/(encoder/aifi|selection|decoder|[A-Z]).*)$"
# A ConvNeXt's residual stream has a few very large channels, which leave the rest too few levels.
_STREAM = r".*/(stem_0/Conv|stages_\d.*/(conv_dw/Conv|Add))"


class _Proposals(nn.Module):
    def __init__(self, model: DetectionModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.propose(images)


def to_onnx(model: DetectionModel, size: int) -> Any:
    """The batch is free, and so are the sides for a model that keeps an image's proportions."""
    onnx, file = import_runtime("onnx"), BytesIO()
    square = model.input_shape(1, 2, size) == (size, size) and not model.takes_any_shape
    axes = {0: "batch"} if square else {0: "batch", 2: "height", 3: "width"}
    outputs = {name: {0: "batch", 1: "proposals"} for name in ("boxes", "scores")}
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # about tracing, whose result is checked afterwards
        torch.onnx.export(
            _Proposals(model).eval(),
            (torch.rand(2, model.config.in_channels, size, size),),
            file,  # type: ignore[arg-type]
            input_names=["images"],
            output_names=list(outputs),
            dynamic_axes={"images": axes, **outputs},
            opset_version=_OPSET,
            dynamo=False,  # tracing takes a tenth of the time
        )
    return onnx.load_from_string(file.getvalue())


def write_graph(
    graph: Any, path: Path, card: ModelCard, calibration: Sequence[Tensor] = ()
) -> None:
    """Write an ONNX graph in the format that `path` names; with `calibration`, in int8."""
    if path.suffix.lower() == ".onnx":
        graph = quantized(graph, calibration) if calibration else graph
        graph.metadata_props.add(key=METADATA_KEY, value=card.as_json())
        path.write_bytes(graph.SerializeToString())
    else:
        openvino = import_runtime("openvino")
        graph = openvino_core().read_model(graph.SerializeToString())
        graph = quantized(graph, calibration) if calibration else graph
        graph.set_rt_info(card.as_json(), METADATA_KEY)
        with any_failure_as_os_error(path):
            openvino.save_model(graph, path, compress_to_fp16=False)


def quantized(graph: Any, images: Sequence[Tensor]) -> Any:
    """Convolutions hold nearly all the work. The transformer and the boxes stay in fp32."""
    with redirect_stdout(StringIO()):  # standard output is for results
        nncf = import_runtime("nncf")
        nncf.set_log_level(logging.ERROR)
        floats = ["MatMul", "Gemm", "Multiply", "Mul", "Softmax", "MVN", "LayerNormalization"]
        return nncf.quantize(
            graph,
            nncf.Dataset([{"images": image[None].contiguous().numpy()} for image in images]),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(images),
            ignored_scope=nncf.IgnoredScope(
                patterns=[_IN_FLOAT, _STREAM], types=floats, validate=False
            ),
            # Without VNNI a CPU's sums of 8-bit products saturate, unless weights have 7 bits.
            advanced_parameters=nncf.AdvancedQuantizationParameters(
                overflow_fix=nncf.OverflowFix.ENABLE
            ),
        )
