#!/usr/bin/env python3
"""Checks `thorring train` against its targets, with five local ranks that each have a folder.

Name any of: kills, shrink, young, save. All together take a quarter of an hour and 8 GB of disk.
"""

import itertools
import json
import math
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from support.targets import PROGRAM, WORK, conclude, expect, prepare, thorring

FOLDER = WORK / "checkpoints"
SAVING = f"--checkpoint-dir={FOLDER}/{{rank}}"
PACED = ["--size=2MB", "--link-rate=1gbit", "--shaping=pacing", "--lanes=1", "--timeout=300ms"]
Blow = tuple[float, signal.Signals]
"""The seconds since the last one, and what a random rank is then sent."""


def train(*flags: str, blows: Iterable[Blow] = (), seed: int = 0, resume: bool = False) -> Any:
    if not resume:
        shutil.rmtree(FOLDER, ignore_errors=True)
    report, log = WORK / "train.json", WORK / "train.log"
    command = [str(PROGRAM), "train", "--device=cpu", "--max-restarts=1000", f"--json={report}"]
    with log.open("w") as lines:
        job = subprocess.Popen([*command, *flags], stdout=lines, stderr=lines)
    chance = random.Random(seed)
    struck: set[str] = set()
    for seconds, blow in blows:
        with suppress(subprocess.TimeoutExpired):
            job.wait(seconds)
            break
        ranks = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
        with suppress(IndexError, ProcessLookupError):
            struck.add(victim := chance.choice([pid for pid in ranks if pid not in struck]))
            os.kill(int(victim), blow)
    if job.wait(1000) != 0:
        raise SystemExit(log.read_text())
    return json.loads(report.read_text())


def kills() -> None:
    """Kills ranks of a job that saves at every step, often faster than the job can restart."""
    flags = ["--size=1MB", "--steps=40", SAVING, "--checkpoint-every=1"]
    right = train(*flags)["params_hash"]
    reports = []
    for seed in range(50):
        chance = random.Random(seed)
        blows = [(chance.expovariate(1 / 0.15), signal.SIGKILL) for _ in range(12)]
        reports.append(train(*flags, blows=blows, seed=seed))
    print(f"{sum(report['restarts'] for report in reports)} restarts in all")
    expect(
        "runs of 50 with the right hash", sum(r["params_hash"] == right for r in reports), 50, 50
    )
    train(*flags, "--steps=20")
    shutil.rmtree(FOLDER / "0")
    wiped = train(*flags, resume=True)
    expect("after a wipe", (wiped["resumed_step"], wiped["params_hash"]) == (20, right), 1, 1)


def shrink() -> None:
    """Kills two ranks within 15 ms, so that the second dies while the others regroup."""
    reports = [
        train(
            *[*PACED, "--timeout=10s", "--steps=40", "--on-failure=shrink"],
            blows=[(0.7 + seed / 500, signal.SIGKILL), (seed * 0.0005, signal.SIGKILL)],
            seed=seed,
        )
        for seed in range(30)
    ]
    sound = [r["ok"] and r["world"] == 3 and r["loss"] < r["first_loss"] / 4 for r in reports]
    expect("runs of 30 with three alike and a falling loss", sum(sound), 30, 30)
    seconds = [
        each["recovery_s"] for r in reports for each in r["failures"] if "recovery_s" in each
    ]
    print(f"from the verdict to the next step: a median of {statistics.median(seconds):.3f} s")
    expect("and at most", max(seconds), 0, 0.5)


def failures(mtbf_s: float) -> Iterable[Blow]:
    """The gaps are shuffled exponential quantiles, so even a short run has the mean asked for."""
    gaps = [-mtbf_s * math.log((i + 0.5) / 30) for i in range(30)]
    random.Random(1).shuffle(gaps)
    return zip(itertools.cycle(gaps), itertools.cycle([signal.SIGKILL, signal.SIGSTOP]))


def young() -> None:
    mtbf_s, host_mtbf = 4, "--mtbf=20s"
    step_s = train(*PACED, "--steps=300")["time"]["total_s"] / 300
    calm = train(*PACED, "--steps=300", SAVING, host_mtbf)
    save_s = calm["time"]["saving_s"] / calm["checkpoints"]
    faults = [f"--fault={step % 5}:{('kill', 'stop')[step % 2]}@{step}" for step in range(2, 8)]
    spent = train(*PACED, "--steps=8", SAVING, "--checkpoint-every=1", *faults)["time"]
    restart_s = (spent["detecting_s"] + spent["starting_s"]) / len(faults)
    costs = [f"--checkpoint-time={save_s * 1e3:.0f}ms", f"--restart-time={restart_s * 1e3:.0f}ms"]
    plan = thorring("plan", host_mtbf, *costs)["clusters"][0]["checkpoint"]
    print(*costs, f"predict {plan['lost']:.1%} lost, {plan['interval_s']:.2f} s apart")
    steps = round(30 * mtbf_s * (1 - plan["lost"]) / step_s)
    lost = []
    for every in ["auto", *(f"{plan['interval_s'] * 1e3 * by:.0f}ms" for by in [4, 1 / 4])]:
        flags = [f"--steps={steps}", SAVING, host_mtbf, f"--checkpoint-every={every}"]
        report = train(*PACED, *flags, "--join-timeout=500ms", blows=failures(mtbf_s))
        lost.append(report["time"]["lost"])
        beside_calm = 1 - steps * step_s / report["time"]["total_s"]
        print(f"{every}: {report['restarts']} restarts, {lost[-1]:.1%} lost", end=" ")
        print(f"({beside_calm:.1%} beside a run with no saves or failures)")
    expect("share lost, over the prediction", lost[0] / plan["lost"], 0.75, 1.25)
    expect("over the share at four times the interval", lost[0] / lost[1], 0, 1)
    expect("over the share at a quarter of it", lost[0] / lost[2], 0, 1)


def peak_bytes(*flags: str) -> int:
    command = [str(PROGRAM), "train", "--device=cpu", *flags]
    job = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return os.wait4(job.pid, 0)[2].ru_maxrss * 1024


def save() -> None:
    """Times one rank's save against dd, which writes the same bytes from the page cache."""
    flags = ["-n1", "--size=2GB", "--steps=1"]
    ours, theirs = [], []
    for _ in range(7):
        ours.append(train(*flags, SAVING)["time"]["saving_s"])
        (data,) = FOLDER.glob("0/*.safetensors")
        subprocess.run(["cat", data], stdout=subprocess.DEVNULL, check=True)
        start = time.monotonic()
        dd = ["dd", f"if={data}", f"of={FOLDER}/dd", "bs=4M", "conv=fsync", "status=none"]
        subprocess.run(dd, check=True)
        theirs.append(time.monotonic() - start)
    rates = [2 / statistics.median(seconds) for seconds in [ours, theirs]]
    print(f"a save writes {rates[0]:.2f} GB/s, and dd {rates[1]:.2f}")
    expect("a save's rate over dd's", rates[0] / rates[1], 0.8, math.inf)
    shutil.rmtree(FOLDER)
    extra_bytes = peak_bytes(*flags, SAVING) - peak_bytes(*flags)
    expect("memory that saving adds, over the parameters", extra_bytes / 2e9, -0.01, 0.05)


def main() -> None:
    cases = {case.__name__: case for case in [kills, shrink, young, save]}
    if set(sys.argv[1:]) - set(cases):
        raise SystemExit(__doc__)
    prepare()
    for name in sys.argv[1:] or cases:
        cases[name]()
    shutil.rmtree(FOLDER, ignore_errors=True)
    conclude()


if __name__ == "__main__":
    main()
