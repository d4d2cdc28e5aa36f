"""What each part shows on the page."""

import base64
from collections.abc import Callable
from pathlib import Path

from . import tuning
from .markup import Markup, element, join, link, rate, seconds, size, table, tag
from .model import Part, Report


def lanes_used(result: Report) -> int:
    """The fewest on any rank; a lane with only NCCL's greetings on it does not count."""
    return min(
        sum(100 * lane["sent_bytes"] > (rank["sent_bytes"] or 0) for lane in rank["lanes"])
        for rank in result["ranks"]
    )


def remarks(result: Report) -> Markup:
    words = []
    if result.get("unreachable"):
        words.append("unreachable cap")
    if result.get("host_limited"):
        words.append("host-limited")
    if result.get("slow_link"):
        words.append("slow link {} to {}".format(*result["slow_link"]))
    if result.get("late_rank") is not None:
        words.append(f"rank {result['late_rank']} late")
    return join([check(result), *(tag(word, "caution") for word in words)])


def check(result: Report) -> Markup:
    return tag(f"{result['wrong']} wrong", "bad") if result["wrong"] else tag("right", "good")


def results_table(results: list[Report]) -> Markup:
    headings = ["engine", "device", "size", "all lanes", "capped by", "lanes used", "median step"]
    headings += ["ideal", "of ideal", "busbw GB/s", ""]
    rows = [
        [
            result["engine"],
            result["device"],
            size(result["bytes"]),
            rate(result.get("total_rate_bps")),
            result.get("shaping"),
            lanes_used(result),
            element("b", seconds(result["median_s"])),
            seconds(result.get("ideal_s")),
            f"{result['efficiency']:.0%}" if result.get("efficiency") else None,
            f"{result['busbw_GBps']:.3f}",
            remarks(result),
        ]
        for result in results
    ]
    return table(headings, rows)


def step(part: Part, _folder: Path) -> Markup:
    return results_table(part.rows("results"))


def sweep(part: Part, folder: Path) -> Markup:
    results = sorted(part.rows("results"), key=lambda result: result.get("total_rate_bps") or 0)
    plot = folder / "sweep.svg"
    if not plot.exists():
        return results_table(results)
    source = f"data:image/svg+xml;base64,{base64.b64encode(plot.read_bytes()).decode()}"
    image = Markup(f'<img alt="Step time against link speed" src="{source}">')
    return join([image, results_table(results)])


def tune(part: Part, _folder: Path) -> Markup:
    kept = tuning.best(part)
    rows = [
        [
            tuning.name(result["nccl_flags"]),
            size(result["bytes"]),
            lanes_used(result),
            element("b", seconds(result["median_s"])),
            f"{result['busbw_GBps']:.3f}",
            join([check(result), tag("kept", "good") if result is kept else ""]),
        ]
        for result in part.rows("results")
    ]
    blocks = [
        table(["nccl-tuned with", "size", "lanes used", "median step", "busbw GB/s", ""], rows)
    ]
    if kept:
        blocks += [element("p", tuning.conclusion(kept)), element("pre", tuning.variables(kept))]
    if kept.get("nccl_topology"):
        blocks.append(element("p", link(tuning.TOPOLOGY_FILE, tuning.TOPOLOGY_FILE)))
    return join(blocks)


def selftest(part: Part, _folder: Path) -> Markup:
    grid: dict[str, dict[str, Markup]] = {}
    for result in part.rows("results"):
        way = f"{result['engine']} {result['ranks'][0]['path'] or ''}".strip()
        cell = tag(f"{result['op']} wrong", "bad") if result["wrong"] else tag(result["op"], "good")
        row = grid.setdefault(way, {})
        row[result["dtype"]] = join([row.get(result["dtype"], ""), cell])
    dtypes = sorted({dtype for row in grid.values() for dtype in row})
    return table(["", *dtypes], [[way, *map(row.get, dtypes)] for way, row in grid.items()])


def abort_time(row: Report) -> str:
    if row["abort_hung"]:
        return "hung"
    forced = ", once NCCL's sockets were shut down" if row.get("abort_forced") else ""
    return seconds(row["abort_s"]) + forced


def verdict_remark(row: Report) -> str:
    """Of the row in which NCCL is left to itself."""
    if "nccl_noticed" not in row:
        return ""
    return f"; NCCL reported {'an' if row['nccl_noticed'] else 'no'} error before that"


def drill(part: Part, _folder: Path) -> Markup:
    headings = ["engine", "fault", "expected", "given", "detected in", "limit", "abort", ""]
    rows = [
        [
            row["engine"],
            f"{row['fault']} {row['victim']}{'' if row['watchdog'] else ', watchdog held off'}",
            row["expected"],
            row["given"],
            seconds(row["detect_s"]) + verdict_remark(row),
            seconds(row["limit_s"]),
            abort_time(row),
            tag(row["outcome"], "good" if row["ok"] else "bad"),
        ]
        for row in part.rows("drills")
    ]
    return table(headings, rows)


def capture(_part: Part, folder: Path) -> Markup:
    engines: dict[str, list[Markup]] = {}
    for path in sorted(folder.glob("captures/*.nsys-rep"), key=lambda p: (len(p.name), p.name)):
        engine, _, rank = path.stem.rpartition("-")
        engines.setdefault(engine, []).append(link(f"captures/{path.name}", rank))
    rows = [[engine, join(links)] for engine, links in engines.items()]
    return table(["engine", "open these together in Nsight Systems"], rows)


def finding(entry: Report, style: str) -> Markup:
    where = f"{', '.join(entry['hosts'])}: " if entry["hosts"] else ""
    fix = element("pre", entry["fix"]) if entry["fix"] else ""
    return element("div", where, entry["message"], fix, style=f"notice {style}")


def doctor(part: Part, _folder: Path) -> Markup:
    keys = {"host": "host", "GPU": "gpu", "JetPack": "jetpack", "CUDA": "cuda", "NCCL": "nccl"}
    keys |= {"nsys": "nsys", "power": "power_mode"}
    rows = [
        [
            *(host.get(key) or None for key in keys.values()),
            " ".join(port["name"] for port in host.get("interfaces", []) if port.get("lane")),
        ]
        for host in part.rows("hosts")
    ]
    cabling = part.report.get("cabling")
    return join(
        [
            table([*keys, "lanes"], rows),
            element("p", f"Cabling: {cabling}.") if cabling else "",
            *(finding(entry, "caution") for entry in part.rows("warnings")),
            *(finding(entry, "") for entry in part.rows("notes")),
        ]
    )


IN_READING_ORDER: dict[str, Callable[[Part, Path], Markup]] = {
    "step": step,
    "tune": tune,
    "sweep": sweep,
    "drill": drill,
    "capture": capture,
    "selftest": selftest,
    "doctor": doctor,
}
