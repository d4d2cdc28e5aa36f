"""The communication hook for DistributedDataParallel (DDP).

DDP compares the hook's annotations with real types, so this module must not use
`from __future__ import annotations`.
"""

import torch
import torch.distributed as distributed

from ._communicator import Communicator


def ddp_hook(
    communicator: Communicator, bucket: distributed.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """Averages gradients during the backward pass: `model.register_comm_hook(comm, ddp_hook)`."""
    request = communicator.all_reduce_start(bucket.buffer(), "avg")
    # DDP turns a future's exception into a plain RuntimeError, but passes on an exception that the
    # hook itself raises. So wait for the last bucket, which fails if any earlier bucket failed.
    # Waiting costs nothing, because no gradient is left to compute.
    if bucket.is_last():
        request.wait()
    # If the last bucket is unused, DDP may skip it, and would then mistake an exception from
    # set_exception() for the tensor. An exception raised in a callback keeps its message.
    return request.future.then(lambda ended: ended.wait())
