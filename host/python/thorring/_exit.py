"""A deadline for the interpreter's exit, for when a failure has left a GPU stuck."""

import atexit
import contextlib
import os
import signal
import sys
import threading

import torch

EXIT_LIMIT_S = 10

has_failed = threading.Event()
_gpus: dict[torch.device, int] = {}


def watch(device: torch.device) -> None:
    """A forked process does not inherit the watch, since it cannot use the GPU."""
    if device.type == "cuda":
        _gpus[device] = os.getpid()


# Registered on import, this runs after the communicators have closed.
@atexit.register
def _await_gpus() -> None:
    """PyTorch's and CUDA's exit handlers may wait for a GPU for ever, when no Python code can run
    any more. So the waiting is done here, under an alarm that ends the process."""
    gpus = [device for device, process in _gpus.items() if process == os.getpid()]
    if not gpus or not has_failed.is_set():
        return
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stdout.flush()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(EXIT_LIMIT_S)
    for device in gpus:
        # A GPU that reports an error runs nothing more.
        with contextlib.suppress(RuntimeError):
            torch.cuda.synchronize(device)
    signal.alarm(0)
