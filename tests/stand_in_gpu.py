"""A `cuda` device that computes on the CPU, to test where tensors lie. It says nothing of speed.

Its tensors carry CUDA's dispatch keys, so torch's CUDA autocast, its gradient scaler and Fabric's
CUDA accelerator all run. An operator that mixes them with the host's tensors fails as on a GPU, and
`waits` lists what would make the host wait. `switch_on` lasts as long as the process.
"""

import sys
import time
import traceback

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_flatten, tree_map_only

aten = torch.ops.aten
waits = []  # each as the operator and our line that called it
_READ_ON_THE_HOST = {"_local_scalar_dense", "nonzero", "_unique2", "masked_select", "equal"}
_TAKE_INDICES = {"index", "index_put", "index_put_", "_index_put_impl_"}


class GpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        own = cls._make_wrapper_subclass(
            cls, host.shape, dtype=host.dtype, device="cuda:0", **layout
        )
        own.host = host
        return own

    @classmethod
    def __torch_dispatch__(cls, op, _, args=(), kwargs=None):
        return _Device.compute(op, args, kwargs or {})

    def __deepcopy__(self, _):
        twin = GpuTensor(self.host.clone()).requires_grad_(self.requires_grad)
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(twin, self.requires_grad) if is_parameter else twin

    def __reduce_ex__(self, protocol):
        return self.host.__reduce_ex__(protocol)

    def __repr__(self):
        return f"GpuTensor({self.host})"

    def tolist(self):
        return self.to("cpu").tolist()

    def _set_data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.host = other.host

    data = property(torch.Tensor.detach, _set_data)


class _Device(TorchDispatchMode):
    """As a mode it also sees the operators that have no tensor yet, such as `zeros`."""

    # Autograd would want a stream for each CUDA gradient, so those are the host's while it runs.
    differentiating = False

    def __torch_dispatch__(self, op, _, args=(), kwargs=None):
        return self.compute(op, args, kwargs or {})

    @classmethod
    def compute(cls, op, args, kwargs):
        name, tensors = op.overloadpacket.__name__, _tensors_in(args, kwargs)
        from_gpu = any(isinstance(own, GpuTensor) for own in tensors)
        stated = kwargs.get("device") or (args[0].device if name == "copy_" else None)
        to_gpu = torch.device(stated).type == "cuda" if stated else from_gpu
        # Only CUDA's softmax turns half into float as it goes, and back.
        if name == "_softmax_backward_data" and args[3] != args[0].dtype:
            return cls.compute(op, (*args[:3], args[0].dtype), {}).to(args[3])
        if not (from_gpu or to_gpu):
            return op(*args, **kwargs)
        if not cls.differentiating:
            _check(op, args, kwargs, tensors, to_gpu)

        plain, options = tree_map_only(GpuTensor, lambda own: own.host, (list(args), kwargs))
        options |= {"device": "cpu"} if kwargs.get("device") else {}
        if name in ("_softmax", "_log_softmax") and plain[2]:
            plain = [plain[0].float(), plain[1], False]
        result = op(*plain, **options)
        if cls.differentiating or not to_gpu:
            return result
        result = tree_map_only(torch.Tensor, GpuTensor, result)
        has_aliases = from_gpu and op._schema.returns
        return return_and_correct_aliasing(op, args, kwargs, result) if has_aliases else result


def _tensors_in(*values):
    return [own for own in tree_flatten(values)[0] if isinstance(own, torch.Tensor)]


def _check(op, args, kwargs, tensors, to_gpu):
    name, hosts = op.overloadpacket.__name__, [t for t in tensors if not isinstance(t, GpuTensor)]
    if name in ("_to_copy", "copy_"):
        is_queued = kwargs.get("non_blocking") or (name == "copy_" and args[2:] == (True,))
        must_wait = not to_gpu or (hosts and not is_queued)
    elif name in _TAKE_INDICES and isinstance(args[0], GpuTensor):
        indices = _tensors_in(args[1])
        must_wait = any(own.dtype == torch.bool or own.is_cpu for own in indices)
        if any(own.is_cpu and own.ndim for own in _tensors_in(args[2:])):
            raise RuntimeError(f"{op} got values on the CPU for a tensor on cuda:0")
    else:
        must_wait = name in _READ_ON_THE_HOST
        changed = args[0] if op._schema.is_mutable else None
        # Only a single number may come from the host.
        if not kwargs.get("device") and any(own.ndim or own is changed for own in hosts):
            raise RuntimeError(f"{op} got tensors on two devices, cuda:0 and cpu")
    if isinstance(kwargs.get("generator"), torch.Generator):
        raise RuntimeError(f"{op} got the CPU's generator for cuda:0")
    if must_wait:
        ours = [frame for frame in traceback.extract_stack() if "/rsdet_" in frame.filename]
        waits.append((name, ours and f"{ours[-1].filename.rpartition('/')[2]}:{ours[-1].lineno}"))


def _differentiated(function, *args, **kwargs):
    _Device.differentiating = True
    try:
        return function(*args, **kwargs)
    finally:
        _Device.differentiating = False


def _leaves_of(outputs):
    seen, waiting = set(), [own.grad_fn for own in _tensors_in(outputs)]
    for node in waiting:
        if node is not None and node not in seen:
            seen.add(node)
            waiting.extend(earlier for earlier, _ in node.next_functions)
    return [node.variable for node in seen if hasattr(node, "variable")]


def _beside(gradient, leaf):
    is_apart = isinstance(leaf, GpuTensor) and type(gradient) is torch.Tensor
    return GpuTensor(gradient) if is_apart else gradient


class _Event:
    def __init__(self, **_):
        self.synchronize = lambda: None

    def record(self):
        self.at = time.perf_counter()

    def elapsed_time(self, later):
        return 1000 * (later.at - self.at)


def switch_on(capability=(9, 0)):
    from torch.optim import optimizer
    from torch.utils import _foreach_utils, backend_registration

    backward, grad = torch.autograd.backward, torch.autograd.grad

    def backward_on_the_host(outputs, *args, **kwargs):
        leaves = _leaves_of(outputs)
        _differentiated(backward, outputs, *args, **kwargs)
        for leaf in leaves:
            leaf.grad = _beside(leaf.grad, leaf)

    def grad_on_the_host(outputs, inputs, *args, **kwargs):
        found = _differentiated(grad, outputs, inputs, *args, **kwargs)
        return tuple(map(_beside, found, _tensors_in(inputs)))

    torch.autograd.backward, torch.autograd.grad = backward_on_the_host, grad_on_the_host
    torch.autograd.set_multithreading_enabled(False)
    # Autograd asks the first accelerator for streams, and this one has no driver to miss.
    backend_registration._setup_privateuseone_for_python_backend("idle")
    torch.idle.get_rng_state = torch.idle.set_rng_state = lambda *_: None
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    torch.__future__.set_swap_module_params_on_conversion(True)
    torch.backends.cudnn.enabled = False
    sys.modules["triton"] = None  # whose kernels need real memory; tests/kernels interprets them
    for module in (optimizer, _foreach_utils):
        module._foreach_supported_types.append(GpuTensor)

    idle = "_lazy_init set_device synchronize empty_cache reset_peak_memory_stats set_rng_state"
    answers = dict.fromkeys(idle.split()) | {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "memory_allocated": 0,
        "max_memory_allocated": 0,
        "get_rng_state": None,
        "get_device_capability": capability,
        "get_arch_list": ["sm_75", "sm_90"],
        "get_device_name": "stand-in",
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.Event = _Event
    torch.cuda.amp.common.amp_definitely_not_available = lambda: False
    _Device().__enter__()
