"""An all-reduce in flight."""

import threading

import torch

from . import _native
from ._errors import last_error

# The storage of calls whose GPU work could not be stopped. The GPU may still write to it.
_never_freed: list[torch.UntypedStorage] = []


class Request:
    """A started all-reduce. The tensor stays alive until it ends, even if the request is dropped.

    `future` gets the tensor or the exception. Its callbacks run on the communicator's thread, so
    they must not wait for another request.
    """

    def __init__(self, tensor: torch.Tensor, completion_thread: threading.Thread) -> None:
        self.future: torch.futures.Future[torch.Tensor] = torch.futures.Future(
            devices=[tensor.device] if tensor.is_cuda else None
        )
        self._tensor = tensor
        self._storage = tensor.untyped_storage()
        self._completion_thread = completion_thread
        self._ended = threading.Event()
        self._error: Exception | None = None

    def done(self) -> bool:
        return self._ended.is_set()

    def wait(self) -> torch.Tensor:
        """Returns the tensor when the result is complete. Any CUDA stream can then use it."""
        if not self.done() and threading.current_thread() is self._completion_thread:
            raise RuntimeError("a future's callback cannot wait for a later request")
        self._ended.wait()
        if self._error:
            raise self._error
        return self._tensor

    def _finish(self, status: int) -> None:
        if status == _native.BUFFERS_IN_USE:
            _never_freed.append(self._storage)
        if status != _native.OK:
            self._error = last_error(status)
        self._ended.set()
        if self._error:
            self.future.set_exception(self._error)
        else:
            self.future.set_result(self._tensor)
