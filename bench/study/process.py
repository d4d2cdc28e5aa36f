"""Running one command at a time, under a deadline, until a signal ends the study."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

GRACE_S = 15


def say(text: str) -> None:
    """A study goes on when its terminal has gone."""
    printable = "".join(each if each.isprintable() or each == "\n" else "?" for each in text)
    with contextlib.suppress(OSError):
        os.write(sys.stderr.fileno(), f"{printable}\n".encode())


@dataclass(frozen=True)
class Ending:
    status: int | None
    """None if we ended it."""
    output: str


class Runner:
    def __init__(self, stop_signal: int = signal.SIGTERM, grace_s: float = GRACE_S) -> None:
        """A command that overruns gets `stop_signal`, and is killed `grace_s` later."""
        self.stop_signal = stop_signal
        self.grace_s = grace_s
        self.signal = 0
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._note)

    def run(self, argv: list[str], log: Path, deadline: float) -> Ending:
        """Appends the command and all that it prints to `log`."""
        with log.open("a+b", buffering=0) as stream:
            stream.write(os.fsencode(f"$ {shlex.join(argv)}\n"))
            start = stream.tell()
            # With no terminal ssh cannot stop to ask, and the job ends even if we are killed.
            child = subprocess.Popen(
                ["setpriv", "--pdeathsig=TERM", *argv],
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                start_new_session=True,
            )
            while child.poll() is None and not self.signal and time.monotonic() < deadline:
                time.sleep(0.01)
            status = child.poll()
            if status is None:
                end(child, self.stop_signal, self.grace_s)
            stream.seek(start)
            output = stream.read().decode(errors="replace")
            stream.write(b"\n")
        return Ending(status, output)

    def _note(self, number: int, _frame: object) -> None:
        self.signal = number


def end(child: subprocess.Popen[bytes], stop_signal: int, grace_s: float) -> None:
    """The launcher is given time to end its ranks, which undoes their shaping."""
    os.kill(child.pid, stop_signal)
    # Until it is collected, its id cannot pass to another process group.
    deadline = time.monotonic() + grace_s
    peek = os.WEXITED | os.WNOHANG | os.WNOWAIT
    while not os.waitid(os.P_PID, child.pid, peek) and time.monotonic() < deadline:
        time.sleep(0.01)
    os.killpg(child.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(grace_s)
