"""The parts of a study: which jobs each runs, and how long it may take."""

from collections.abc import Callable
from dataclasses import dataclass, field

from . import tuning
from .model import LEFT_OUT, Problem, Report, Settings, Study

TOTAL_RATES_BPS = [gbit * 10**9 for gbit in (1, 5, 10, 25, 100)]
LARGEST_SWEEP_BYTES = 10**9
LARGEST_SMALL_BYTES = 32 << 20
DTYPES = ["bf16", "f16", "f32", "i32"]
OPS = ["avg", "min", "max", "sum"]

# Time limits allow each job this long to start and check, and a network this slow.
JOB_ALLOWANCE_S = 300
SLOWEST_BPS = 500 * 10**6


@dataclass(frozen=True)
class Job:
    subject: str
    words: list[str]


@dataclass(frozen=True)
class Plan:
    """A job that cannot finish takes the rest of its series with it, and no other series."""

    series: list[list[Job]]
    limit_s: float
    left_out: list[Problem] = field(default_factory=list)


def engines(settings: Settings) -> list[str]:
    return ["ring", "nccl"] if settings.quick else ["ring", "nccl", "nccl-tuned"]


def timed_steps(settings: Settings) -> int:
    return 1 if settings.quick else 3


def stepping_s(size_bytes: int, steps: int, rate_bps: float) -> float:
    """With the warm-up. However large the ring, a link carries under twice the gradient."""
    return (steps + 1) * 2 * 8 * size_bytes / rate_bps


def engine_job(study: Study, engine: str, words: list[str]) -> Job:
    kept = tuning.best(study.parts["tune"]) if engine == "nccl-tuned" else {}
    return Job(engine, [*words, *kept.get("nccl_flags", []), f"--engine={engine}"])


def for_each_engine(study: Study, words: list[str], engine_s: float) -> Plan:
    series = [[engine_job(study, engine, words)] for engine in engines(study.settings)]
    return Plan(series, len(series) * (JOB_ALLOWANCE_S + engine_s))


def plan_deploy(_study: Study) -> Plan:
    return Plan([[Job("", ["deploy"])]], 3 * JOB_ALLOWANCE_S)


def plan_doctor(study: Study) -> Plan:
    return Plan([[Job("", ["doctor", f"--size={study.settings.size_bytes}"])]], 2 * JOB_ALLOWANCE_S)


def plan_selftest(study: Study) -> Plan:
    settings = study.settings
    hosts = study.parts["doctor"].rows("hosts")
    ways = {path: ["--engine=ring", f"--path={path}"] for path in ("coherent", "staged", "peer")}
    if len(hosts) != 1 or "peer" not in hosts[0].get("path_GBps", {}):
        del ways["peer"]
    ways["nccl"] = ["--engine=nccl"]
    cases = [(dtype, op) for dtype in DTYPES for op in OPS if (dtype, op) != ("i32", "avg")]
    if settings.quick:
        cases = list(zip(DTYPES, OPS, strict=True))
    # An odd count leaves a tail that no vector covers.
    size_bytes = (min(settings.size_bytes, LARGEST_SMALL_BYTES) // 4 | 1) * 4
    common = ["run", "--device=cuda", f"--size={size_bytes}", "--steps=1", "--warmup=1"]
    series = [
        [
            Job(f"{way} {dtype} {op}", [*common, *flags, f"--dtype={dtype}", f"--op={op}"])
            for dtype, op in (cases[index % 2 :: 2] if settings.quick else cases)
        ]
        for index, (way, flags) in enumerate(ways.items())
    ]
    return Plan(series, len(series) * JOB_ALLOWANCE_S)


def plan_tune(study: Study) -> Plan:
    settings = study.settings
    size_bytes = min(settings.size_bytes, LARGEST_SWEEP_BYTES)
    steps = timed_steps(settings)
    words = ["run", f"--size={size_bytes}", f"--steps={steps}", "--engine=nccl-tuned"]
    candidates = tuning.candidates(lane_count(study))[: 2 if settings.quick else None]
    series = [[Job(tuning.name(flags), [*words, *flags])] for flags in candidates]
    job_s = JOB_ALLOWANCE_S + stepping_s(size_bytes, steps, SLOWEST_BPS)
    return Plan(series, len(series) * job_s)


def plan_step(study: Study) -> Plan:
    settings = study.settings
    steps = timed_steps(settings)
    words = ["run", f"--size={settings.size_bytes}", f"--steps={steps}"]
    return for_each_engine(study, words, stepping_s(settings.size_bytes, steps, SLOWEST_BPS))


def lanes_to_next(doctor: Report, index: int) -> int:
    def lanes_of(host: Report) -> set[str]:
        return {port["name"] for port in host.get("interfaces", []) if port.get("lane")}

    hosts = doctor["hosts"]
    following = (index + 1) % len(hosts)
    return len(
        {
            link["lane"]
            for link in hosts[index].get("links", [])
            if link["to"] == following
            and link["reached"]
            and (not link["routed"] or doctor.get("cabling") == "routed")
            and link["lane"] in lanes_of(hosts[index])
            and link["to_lane"] in lanes_of(hosts[following])
        }
    )


def lane_count(study: Study) -> int:
    """Of the ring's narrowest link: in a full mesh that is one, though a host has four."""
    doctor = study.parts["doctor"]
    found = [lanes_to_next(doctor.report, index) for index in range(len(doctor.rows("hosts")))]
    used = [result.get("lane_count") or 0 for result in study.parts["step"].rows("results")]
    return min(found, default=0) or max(used, default=0) or 1


def plan_sweep(study: Study) -> Plan:
    settings = study.settings
    size_bytes = min(settings.size_bytes, LARGEST_SWEEP_BYTES)
    steps = timed_steps(settings)
    caps_bps = [total_bps // lane_count(study) for total_bps in TOTAL_RATES_BPS]
    caps = ",".join(f"{cap_bps}bit" for cap_bps in caps_bps)
    uncapped = [engine for engine in engines(settings) if engine != "ring" and not settings.sudo]
    words = ["sweep", f"--size={size_bytes}", f"--steps={steps}"]
    series = []
    for engine in engines(settings):
        rates = "off" if engine in uncapped else caps
        series.append([engine_job(study, engine, [*words, f"--link-rates={rates}"])])
    # The limit allows for the worst case, in which one lane carries everything.
    engine_s = sum(stepping_s(size_bytes, steps, min(cap, SLOWEST_BPS)) for cap in caps_bps)
    reason = "NCCL cannot pace itself, and capping it in the hosts' kernels needs --sudo"
    left_out = [Problem(LEFT_OUT, f"{engine} at capped rates", reason) for engine in uncapped]
    return Plan(series, len(series) * (JOB_ALLOWANCE_S + engine_s), left_out)


def plan_drill(study: Study) -> Plan:
    settings = study.settings
    words = ["drill", f"--size={min(settings.size_bytes, LARGEST_SMALL_BYTES)}"]
    if settings.quick:
        words += ["--fault=1:hang@1", "--timeout=3s"]
    return for_each_engine(study, words, JOB_ALLOWANCE_S)


def plan_capture(study: Study) -> Plan:
    settings = study.settings
    steps = min(timed_steps(settings), 2)
    words = ["run", f"--size={settings.size_bytes}", f"--steps={steps}"]
    words.append(f"--nsys={settings.folder / 'captures'}")
    engine_s = JOB_ALLOWANCE_S + stepping_s(settings.size_bytes, steps, SLOWEST_BPS)
    return for_each_engine(study, words, engine_s)


PARTS: list[tuple[str, str, Callable[[Study], Plan]]] = [
    ("deploy", "Deploy", plan_deploy),
    ("doctor", "Doctor", plan_doctor),
    ("selftest", "GPU self-test", plan_selftest),
    ("tune", "Tuning NCCL", plan_tune),
    ("step", "The full step", plan_step),
    ("sweep", "Step time against link speed", plan_sweep),
    ("drill", "Failure drill", plan_drill),
    ("capture", "Nsight capture", plan_capture),
]
NAMES = [name for name, _, _ in PARTS]
