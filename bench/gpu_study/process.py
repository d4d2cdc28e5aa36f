"""Runs one command at a time, until it ends, its deadline passes or a signal arrives."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

# After SIGINT, a command has this long to end its own processes. pytest also prints its summary.
GRACE_S = 5


def say(text: str) -> None:
    """Prints to standard error. Errors are ignored, so that a lost terminal stops nothing."""
    printable = "".join(each if each.isprintable() or each == "\n" else "?" for each in text)
    with contextlib.suppress(OSError):
        os.write(sys.stderr.fileno(), f"{printable}\n".encode())


@dataclass(frozen=True)
class Finished:
    status: int | None
    """The exit status, or None if the command had to be stopped."""
    output: str


class Processes:
    """Catches the signals that end a run. `signal` is the last one caught, or 0."""

    def __init__(self) -> None:
        self.signal = 0
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._record_signal)

    def run(self, argv: list[str], log: Path, deadline: float) -> Finished:
        """Appends the command and all that it prints to `log`."""
        with log.open("a+b", buffering=0) as stream:
            stream.write(os.fsencode(f"$ {shlex.join(argv)}\n"))
            start = stream.tell()
            # setpriv makes the command end even if this process is killed. A shell's background
            # job inherits an ignored SIGINT, which env undoes.
            child = subprocess.Popen(
                ["setpriv", "--pdeathsig=TERM", "env", "--default-signal=INT", *argv],
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                start_new_session=True,
            )
            while child.poll() is None and not self.signal and time.monotonic() < deadline:
                time.sleep(0.01)
            status = child.poll()
            if status is None:
                stop(child)
            stream.seek(start)
            output = stream.read().decode(errors="replace")
            stream.write(b"\n")
        return Finished(status, output)

    def _record_signal(self, number: int, _frame: object) -> None:
        self.signal = number


def stop(child: subprocess.Popen[bytes]) -> None:
    """Interrupts the command, and later kills whatever is left of its process group."""
    os.kill(child.pid, signal.SIGINT)
    # The child is not reaped yet, so that its id cannot pass to another process group.
    deadline = time.monotonic() + GRACE_S
    without_reaping = os.WEXITED | os.WNOHANG | os.WNOWAIT
    while not os.waitid(os.P_PID, child.pid, without_reaping) and time.monotonic() < deadline:
        time.sleep(0.01)
    os.killpg(child.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(GRACE_S)
