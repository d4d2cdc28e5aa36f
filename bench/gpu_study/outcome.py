"""Judging a job by what it printed and reported."""

import re
from dataclasses import dataclass, field

from study import outcome as reports
from study import parts as cluster_parts
from study.model import FAILED, GRAVEST_FIRST, LEFT_OUT, OK, WRONG, Problem, Report, gravest
from study.process import Ending

from .parts import Job

NO_TESTS_COLLECTED = 5
# pytest prints a test's name as it starts, and the rest of the line as it ends.
TEST_LINE = re.compile(r"^tests/system/(\S+::.*?) (?:(PASSED|FAILED|ERROR|SKIPPED)\b(.*))?$", re.M)


@dataclass
class Result:
    part: str
    subject: str
    elapsed_s: float = 0
    problems: list[Problem] = field(default_factory=list)
    report: Report = field(default_factory=dict)
    """thorring's own; or `tests`, each one's outcome by name; or `table`, the kernels' lines."""

    @property
    def status(self) -> int:
        return gravest(self.problems)

    @property
    def outcome(self) -> str:
        if self.status == LEFT_OUT and "PASSED" in self.report.get("tests", {}).values():
            return "partial"
        return GRAVEST_FIRST.get(self.status, "ok")

    def add_problem(self, status: int, reason: str) -> None:
        self.problems.append(Problem(status, self.subject, reason))


def last_line(ending: Ending) -> str:
    return ending.output.strip().rpartition("\n")[2].strip("=! ")


def judge_pytest(result: Result, ending: Ending) -> None:
    tests = result.report["tests"] = {}
    skipped = []
    for name, word, rest in TEST_LINE.findall(ending.output):
        tests[name] = word or "UNFINISHED"
        if word in ("FAILED", "ERROR"):
            result.add_problem(WRONG, f"{name} failed")
        elif word == "SKIPPED":
            skipped.append(rest.partition("(")[2].rpartition(")")[0])
        elif not word:
            result.add_problem(FAILED, f"{name} did not finish")
    for reason in dict.fromkeys(skipped):
        result.add_problem(LEFT_OUT, f"{skipped.count(reason)} skipped: {reason}")
    if ending.status in (OK, NO_TESTS_COLLECTED) and not tests:
        result.add_problem(LEFT_OUT, "no test was selected")
    elif ending.status not in (OK, None) and result.status in (OK, LEFT_OUT):
        result.add_problem(FAILED, f"pytest ended with status {ending.status}: {last_line(ending)}")


def judge_kernels(result: Result, ending: Ending) -> None:
    result.report["table"] = [line for line in ending.output.splitlines() if line.startswith("|")]
    if ending.status not in (OK, None):
        status = ending.status if ending.status in (WRONG, LEFT_OUT) else FAILED
        result.add_problem(status, last_line(ending) or f"it ended with status {ending.status}")


def judge(job: Job, ending: Ending, result: Result) -> None:
    """A job that was stopped is judged by what it had done by then."""
    as_on_a_cluster = cluster_parts.Job(job.subject, job.words)
    if job.program == "pytest":
        judge_pytest(result, ending)
    elif job.program == "kernels":
        judge_kernels(result, ending)
    elif ending.status is None:
        result.problems += reports.failed_checks(as_on_a_cluster, result.report)
    else:
        result.problems += reports.judge(as_on_a_cluster, ending, result.report)
