"""Dividing a loss by a count that spans all the processes of a run."""

import torch
import torch.distributed as dist
from torch import Tensor


def shared_count(count: int, like: Tensor) -> Tensor | int:
    """Each process's share of the whole batch's count, which is taken as at least 1.

    DDP averages gradients, so losses divided by this give the gradients of one process on the
    joined batch. Every process must call it, also one without objects.
    """
    if not (dist.is_available() and dist.is_initialized() and torch.is_grad_enabled()):
        return max(1, count)
    total = torch.full((), count, dtype=torch.float32, device=like.device)
    dist.all_reduce(total)
    return total.clamp(min=1) / dist.get_world_size()
