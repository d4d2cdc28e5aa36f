"""A deadline for the interpreter's exit, once a GPU has failed to stop."""

import atexit
import signal
import sys
import threading

EXIT_LIMIT_S = 10

gpu_may_be_stuck = threading.Event()


# Registered on import, this runs after the communicators have closed.
@atexit.register
def _limit_exit() -> None:
    """PyTorch's and CUDA's exit handlers may wait for the GPU, when no Python code can run any
    more. An alarm still ends the process then."""
    if not gpu_may_be_stuck.is_set():
        return
    sys.stdout.flush()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(EXIT_LIMIT_S)
