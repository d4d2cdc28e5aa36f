"""Running the jobs in turn within their time limits, with the results on disk after every job."""

import dataclasses
import json
import sys
import time

from study.conduct import replace_file
from study.model import FAILED, LEFT_OUT, OK, gravest
from study.outcome import take_report
from study.process import Runner, say

from . import outcome, rows
from .bundle import UnavailableError
from .outcome import Result
from .parts import LONGEST_PART_S, PARTS, Job, Settings

LOG = "gpu.log"
GRACE_S = 5
LONGEST_PROBE_S = 20


@dataclasses.dataclass
class Study:
    settings: Settings
    runner: Runner
    gpu: str = "GPU"
    results: list[Result] = dataclasses.field(default_factory=list)


def save(study: Study) -> str:
    """Returns the rows."""
    settings = study.settings
    summary = {
        "schema": 1,
        "simulated": settings.simulated,
        "gpu": study.gpu,
        "commit": settings.commit,
        "jobs": [{"outcome": each.outcome} | dataclasses.asdict(each) for each in study.results],
    }
    text = rows.render(study.results, study.gpu, settings.commit, settings.simulated)
    replace_file(settings.folder / "gpu.json", json.dumps(summary, indent=1) + "\n")
    replace_file(settings.folder / "rows.md", text)
    return text


def run_job(study: Study, part: str, job: Job, limit_s: float) -> Result:
    """The limit includes the time that the job is given to stop."""
    settings = study.settings
    report_path = settings.scratch / "report.json"
    argv = {
        "thorring": [str(settings.build / "thorring"), *job.words, f"--json={report_path}"],
        "kernels": [str(settings.build / "kernels")],
        "pytest": [sys.executable, "-m", "pytest", *job.words],
    }[job.program]
    start = time.monotonic()
    deadline = start + max(limit_s - GRACE_S, limit_s / 2)
    ending = study.runner.run(argv, settings.folder / LOG, deadline)
    result = Result(part, job.subject, round(time.monotonic() - start, 1))
    result.report = take_report(report_path)
    if ending.status is None:
        overran = f"it ran out of its share of the time limit, {limit_s:.0f} s"
        result.add_problem(FAILED, "it was interrupted" if study.runner.signal else overran)
    outcome.judge(job, ending, result)
    return result


def find_gpu(study: Study) -> None:
    """A GPU that is there but fails this is left for the tests to explain."""
    job = Job("", "thorring", ["run", "-n1", "--example", "--engine=ring", "--device=cuda"])
    result = run_job(study, "", job, LONGEST_PROBE_S)
    if result.status == LEFT_OUT:
        reason = result.problems[0].reason
        raise UnavailableError(f"there is no usable GPU ({reason}); --rehearse needs none")
    for step in result.report.get("results", []):
        study.gpu = step["ranks"][0]["gpu"]


def run_part(study: Study, name: str, deadline: float) -> None:
    jobs = PARTS[name].plan(study.settings)
    for index, job in enumerate(jobs):
        if study.runner.signal:
            return
        say(f"{name}: {job.subject}")
        if any(each.subject == job.needs and each.status != OK for each in study.results):
            result = Result(name, job.subject)
            result.add_problem(LEFT_OUT, "the smaller job before it did not pass")
        else:
            # A job may take more than an equal share, but one that hangs leaves time for the rest.
            share = 2 / (len(jobs) - index + 1)
            result = run_job(study, name, job, share * max(deadline - time.monotonic(), 0))
        say(f"  {result.outcome}, after {result.elapsed_s:.0f} s")
        study.results.append(result)
        save(study)


def conduct(settings: Settings, names: list[str], runner: Runner) -> int:
    """Returns the exit status."""
    study = Study(settings, runner)
    settings.folder.mkdir(parents=True, exist_ok=True)
    allowed_until = time.monotonic()
    find_gpu(study)
    say(f"On the {study.gpu}. The jobs' output goes to {settings.folder / LOG}.")
    for name in names:
        # A part also gets the time that those before it did not use.
        allowed_until += PARTS[name].limit_s
        deadline = min(allowed_until, time.monotonic() + LONGEST_PART_S)
        if settings.time_limit_s:
            deadline = time.monotonic() + settings.time_limit_s
        run_part(study, name, deadline)
    print(save(study), end="", flush=True)
    return gravest([problem for result in study.results for problem in result.problems])
