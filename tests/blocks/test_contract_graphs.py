"""What every block promises when it is compiled or exported."""

import onnx
import onnxruntime
import pytest
import torch
from torch.testing import assert_close

from rsdet_blocks import EUCB, FCM, CondConv2d, CondConvDownsample, DyT, fuse, speed_up_training
from tests.blocks.cases import CASES, MAIN_CASES, Case

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

# The other cases have the operators of a main one, and go through torch.export in `check_block`.
DISTINCT = [case for case in CASES if case in MAIN_CASES or "groups" in str(case)]


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    torch.compiler.reset()


def compiled_and_graphs(block):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    return torch.compile(block, fullgraph=True, dynamic=True, backend=backend), graphs


@pytest.mark.parametrize(
    ("case", "prepare"),
    # The other forms change the same few layers in every block, and EUCB has them all.
    [*((case, None) for case in DISTINCT), (Case(EUCB), fuse), (Case(EUCB), speed_up_training)],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_one_full_graph_serves_changing_batches(case, prepare, device):
    block = case.trained(device=device)
    block = prepare(block) if prepare else block
    compiled, graphs = compiled_and_graphs(block)
    for batch in (3, 2, 7):  # torch always gives a batch of 1 its own graph
        x = case.input(batch, device=device)
        assert_close(compiled(x), block(x), rtol=1e-4, atol=1e-5)
    assert len(graphs) == 1


@pytest.mark.parametrize("case", MAIN_CASES, ids=str)
def test_compiled_training_step(case, device):
    block = case.trained(device=device).train()
    x = case.input(device=device).requires_grad_()
    results = []
    # Generating code takes seconds, and these blocks have all the operators between them.
    generated = case.block in (FCM, EUCB, CondConvDownsample, DyT) and not case.options
    backend = "inductor" if generated or device == "cuda" else "aot_eager"
    for run in (torch.compile(block, fullgraph=True, backend=backend), block):
        y = run(x)
        results.append([y, *torch.autograd.grad(y.sin().sum(), [x, *block.parameters()])])
    assert_close(*results, rtol=1e-3, atol=1e-4)


def export(block, x, path, exporter):
    if exporter == "script":
        axes = {"x": {0: "batch"}}
        torch.onnx.export(block, (x,), path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    else:
        shapes = {"x": {0: torch.export.Dim("batch")}}
        torch.onnx.export(block, (x,), path, dynamic_shapes=shapes, dynamo=True, verbose=False)


def assert_exports(case, block, path, exporter):
    export(block, case.input(), str(path), exporter)
    session = onnxruntime.InferenceSession(str(path))
    for batch in (1, 3, 8):
        x = case.input(batch)
        (y,) = session.run(None, {"x": x.numpy()})
        assert_close(torch.from_numpy(y), block(x), rtol=1e-4, atol=1e-5)

    nodes = onnx.load(str(path)).graph.node
    run_time = {"x"}
    for node in nodes:
        assert node.op_type != "Conv" or node.input[1] not in run_time
        if run_time & set(node.input):
            run_time |= set(node.output)


def test_onnx_by_tracing(case, tmp_path):
    assert_exports(case, case.trained(), tmp_path / "plain.onnx", "script")
    assert_exports(case, fuse(case.trained()), tmp_path / "fused.onnx", "script")
    assert_exports(case, speed_up_training(case.trained()), tmp_path / "fast.onnx", "script")


@pytest.mark.skipif(torch.__version__ < "2.9", reason="this exporter is the default from 2.9")
@pytest.mark.parametrize("case", DISTINCT, ids=str)
def test_onnx_by_torch_export(case, tmp_path):
    assert_exports(case, case.trained(), tmp_path / "block.onnx", "export")


@pytest.mark.skipif(torch.__version__ < "2.9", reason="this exporter is the default from 2.9")
def test_with_a_fixed_batch_cond_conv_is_one_convolution(tmp_path):
    block, x, path = CondConv2d(4).eval(), torch.randn(3, 4, 6, 5), str(tmp_path / "block.onnx")
    torch.onnx.export(block, (x,), path, dynamo=True, verbose=False)
    kinds = [node.op_type for node in onnx.load(path).graph.node]
    assert (kinds.count("Conv"), kinds.count("Slice")) == (1, 0)
    (y,) = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
    assert_close(torch.from_numpy(y), block(x))
