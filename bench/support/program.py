"""Starts the program, and reads what it prints."""

import json
import os
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from support.testbed import Testbed


def output_of(*argv: object, **keywords: Any) -> str:
    """Runs a command that must succeed, and returns its standard output."""
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **keywords)
    assert done.returncode == 0, f"{argv} failed:\n{done.stdout}{done.stderr}"
    return str(done.stdout)


def hashes(result: Any) -> set[str]:
    """Returns the hashes of the ranks' results. There is only one if the ranks agree."""
    return {rank["hash"] for rank in result["ranks"]}


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def report(self) -> Any:
        return json.loads(self.out)

    @property
    def results(self) -> Any:
        """The results of a job that must have succeeded."""
        assert self.status == 0, self.err
        assert self.report["ok"]
        assert all(result["wrong"] == 0 for result in self.report["results"])
        return self.report["results"]

    @property
    def trained(self) -> Any:
        """The report of a training job that must have ended with equal parameters on all ranks."""
        assert self.status == 0, self.err
        report = self.report
        assert report["ok"] and report["failure"] is None
        assert {rank["params_hash"] for rank in report["ranks"]} == {report["params_hash"]}
        return report

    @property
    def failure(self) -> Any:
        """The verdict of a job that must have failed."""
        assert self.status == 3, self.err
        assert not self.report["ok"]
        return self.report["failure"]

    def right_rows(self) -> Any:
        """The rows of a drill in which every verdict must be right and on time."""
        rows = self.report["drills"]
        assert {row["outcome"] for row in rows} == {"ok"}, self.err
        assert self.status == 0, self.err
        return rows

    def assert_refused(self, status: int, *words: str) -> None:
        assert self.status == status, self.err
        for word in words:
            assert word in self.err


class Job(subprocess.Popen[str]):
    def finish(self, timeout: float = 200) -> Outcome:
        """Waits for the job, and fails if a sanitizer or a simulator complained."""
        try:
            out, err = self.communicate(timeout=timeout)
        finally:
            self.kill()
        assert "Sanitizer" not in err and "runtime error" not in err, err
        assert "simulator: " not in err.replace("simulator: failing", ""), err
        return Outcome(self.returncode, out, err)


@dataclass(frozen=True)
class Program:
    """An executable, with the environment, the flags and the host that its commands get.

    `run`, `drill`, `doctor`, `train` and `rank` ask for the report on standard output.
    """

    path: Path
    variables: dict[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    prefix: tuple[str, ...] = ()

    def given(self, **variables: object) -> Self:
        return replace(self, variables=self.variables | {k: str(v) for k, v in variables.items()})

    def on(self, testbed: Testbed, host: int) -> Self:
        return replace(self, prefix=tuple(testbed.command(host, [])))

    def spawn(self, *argv: object) -> Job:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("NCCL_")}
        return Job(
            [*self.prefix, self.path, *map(str, argv)],
            env=inherited | self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )

    def start(self, *argv: object) -> Job:
        return self.spawn("run", *self.flags, *argv)

    def run(self, *argv: object) -> Outcome:
        return self.start("--json", "-", *argv).finish()

    def drill(self, *argv: object) -> Outcome:
        return self.spawn("drill", *self.flags, "--json", "-", *argv).finish()

    def doctor(self, *argv: object) -> Outcome:
        return self.spawn("doctor", *self.flags, "--json", "-", "--size=2MB", *argv).finish()

    def start_training(self, *argv: object) -> Job:
        return self.spawn("train", *self.flags, "--json", "-", *argv)

    def train(self, *argv: object) -> Outcome:
        return self.start_training(*argv).finish()

    def rank(
        self, rendezvous: str, rank: int, world: int, *argv: object, command: str = "run"
    ) -> Job:
        program = self if "THORRING_SECRET" in self.variables else self.given(THORRING_SECRET="s")
        where = ["--rendezvous", rendezvous, "--rank", rank, "--world", world]
        return program.spawn(command, *self.flags, "--json", "-", *where, *argv)
