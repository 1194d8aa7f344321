"""Lightning Fabric, set up for devices and a precision."""

import os
import pickle
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins import MixedPrecision
from lightning_fabric.plugins.environments import LightningEnvironment
from lightning_fabric.strategies import DDPStrategy
from lightning_fabric.strategies.launchers import _MultiProcessingLauncher
from torch.distributed import is_torchelastic_launched
from torch.multiprocessing.spawn import ProcessException

from rsdet_reference.config import Precision
from rsdet_reference.console import messages
from rsdet_reference.devices import pick_precision
from rsdet_reference.errors import InputError, TrainingError

Result = TypeVar("Result")


class ExactInputs(MixedPrecision):
    """Autocast alone. Fabric would also cast the true boxes, in bf16 to steps of 4 pixels."""

    def convert_input(self, data: Any) -> Any:
        return data


class _Launcher(_MultiProcessingLauncher):
    """Fabric won't spawn from a notebook, whose functions no child can import. Ours it can."""

    is_interactive_compatible = True


class _Spawning(DDPStrategy):
    def _configure_launcher(self) -> None:
        self._launcher = _Launcher(self, start_method="spawn")


def make_fabric(device: torch.device, precision: Precision | None, devices: int = 1) -> Fabric:
    """For one device, for processes that `launch` starts, or for those that torchrun started."""
    precision = pick_precision(precision, device)
    # Left to itself, Fabric would take the ranks from a SLURM job that started one process.
    plugins: list[Any] = [] if is_torchelastic_launched() else [LightningEnvironment()]
    if precision != "32-true":
        scaler = torch.amp.GradScaler(device.type) if precision == "16-mixed" else None
        plugins.append(ExactInputs(precision, device.type, scaler))

    nodes, first = 1, device.index or 0
    # Some backbones, such as HRNet, have layers that none of our three maps depends on.
    ddp: dict[str, Any] = {"find_unused_parameters": True}
    strategy: Any = _Spawning(start_method="spawn", **ddp) if devices > 1 else "auto"
    if is_torchelastic_launched():
        strategy, devices = DDPStrategy(**ddp), int(os.environ["LOCAL_WORLD_SIZE"])
        nodes = int(os.environ["WORLD_SIZE"]) // devices
    if device.type == "cuda" and first + devices > (present := torch.cuda.device_count()):
        raise InputError(f"{devices} GPUs from cuda:{first} on are asked for, and {present} exist")
    chosen = list(range(first, first + devices)) if device.type == "cuda" else devices
    return Fabric(
        accelerator=device.type, strategy=strategy, devices=chosen, num_nodes=nodes, plugins=plugins
    )


def launch(fabric: Fabric, job: Callable[[Fabric], Result]) -> Result:
    """Run `job` in every process. Only the first prints, and a mistake in any comes out plainly."""
    if fabric.strategy.launcher is None:
        return job(fabric)
    with TemporaryDirectory() as scratch:
        try:
            return fabric.launch(_in_each_process, job, Path(scratch))  # type: ignore[arg-type]
        except ProcessException:
            if errors := sorted(Path(scratch).glob("*.error")):
                raise pickle.loads(errors[0].read_bytes()) from None
            raise


def _in_each_process(fabric: Fabric, job: Callable[[Fabric], Result], scratch: Path) -> Result:
    messages.quiet = not fabric.is_global_zero
    try:
        return job(fabric)
    except (InputError, TrainingError, OSError) as error:
        messages.quiet = False
        (written := scratch / str(fabric.global_rank)).write_bytes(pickle.dumps(error))
        written.rename(written.with_suffix(".error"))  # whole, even if this process is now stopped
        raise
