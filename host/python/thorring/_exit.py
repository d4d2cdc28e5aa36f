"""Keeps the interpreter from hanging at exit when a failure has left a GPU stuck."""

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
    """Notes a GPU to wait for at exit. A forked child cannot use the GPU, and does not wait."""
    if device.type == "cuda":
        _gpus[device] = os.getpid()


# atexit runs handlers in reverse order, so this one runs after the communicators have closed.
@atexit.register
def _await_gpus() -> None:
    """Waits for the GPUs, under an alarm that kills the process.

    The exit handlers of PyTorch and CUDA would wait for a stuck GPU forever, at a point where no
    Python code can run any more.
    """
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
