"""The one page: what is missing or wrong first, then what was measured."""

from . import sections
from .markup import Markup, element, join, link, seconds, size, table, tag
from .model import LEFT_OUT, Study

HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<style>
body{font:15px/1.45 system-ui,sans-serif;color:#1c2128;background:#fff;max-width:1060px;
 margin:2em auto;padding:0 1em}
h1{font-size:1.6em;overflow-wrap:anywhere}
h2{font-size:1.2em;margin:1.8em 0 .5em;border-bottom:1px solid #d0d7de}
img{display:block;width:100%;margin:1em 0}.scroll{overflow-x:auto}
table{border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums}
th,td{padding:3px 14px 3px 0;text-align:left;white-space:nowrap;border-bottom:1px solid #eaeef2}
td:last-child{white-space:normal}.tag{display:inline-block}
th{color:#57606a}td a{margin-right:.4em}pre{margin:.4em 0 0;white-space:pre-wrap;font-size:13px}
.notice{margin:.5em 0;padding:.5em 1em;background:#eef5fb;border-left:4px solid #0072b2;
 white-space:pre-wrap;overflow-wrap:anywhere}
.tag{font-size:12px;margin-right:4px;padding:1px 6px;border-radius:9px}
.good{background:#dcf5e3;border-color:#009e73}.caution{background:#fff3cd;border-color:#e69f00}
.bad{background:#fde4e2;border-color:#c9302c}
</style>
"""
STYLES = {"ok": "good", "wrong": "bad", "failed": "bad"}


def notice(style: str, *children: object) -> Markup:
    return element("div", *children, style=f"notice {style}")


def state_nccl(study: Study) -> list[Markup]:
    measured = [study.parts[name] for name in ("step", "sweep", "drill", "capture")]
    lacking = [
        part.name
        for part in measured
        if part.state == "ended"
        and not any(row["engine"] == "nccl" for row in part.rows("results") + part.rows("drills"))
    ]
    words = f"NCCL has no result in: {', '.join(lacking)}."
    return [notice("bad", element("b", words))] if lacking else []


def state_problems(study: Study) -> list[Markup]:
    notices = []
    if study.unfinished:
        rest = ", ".join(f"{part.name} ({part.state})" for part in study.unfinished)
        notices.append(notice("bad", element("b", "The study has not finished: "), rest))
    elif not study.problems:
        notices.append(notice("good", element("b", "Every part ran, and every result is right.")))
    notices += state_nccl(study)
    for status, headline in study.headlines():
        notices.append(notice("caution" if status == LEFT_OUT else "bad", headline))
    if warnings := study.parts["doctor"].rows("warnings"):
        checks = ", ".join(dict.fromkeys(warning["check"] for warning in warnings))
        notices.append(notice("caution", f"The doctor warns of: {checks}. See the last section."))
    if study.settings.quick:
        words = (
            "This is a rehearsal (--quick): single steps, few cases, and nccl-tuned only in tune."
        )
        notices.append(notice("caution", words))
    return notices


def state_devices(study: Study) -> list[Markup]:
    devices = {
        (rank.get("gpu") or "GPU") if rank["device"] == "cuda" else "the CPU device"
        for part in study.parts.values()
        for result in part.rows("results")
        for rank in result["ranks"]
    }
    if not devices:
        return []
    cautions = []
    if any(device.startswith(("simulated", "the CPU")) for device in devices):
        cautions.append(" These are not a GPU's figures.")
    kernels = [host["boot_id"] for host in study.parts["doctor"].rows("hosts") if "boot_id" in host]
    if len(set(kernels)) < len(kernels):
        cautions.append(" Hosts share a machine, so these are not a cluster's times.")
    words = element("b", f"Measured on: {', '.join(sorted(devices))}.")
    return [notice("caution" if cautions else "", words, *cautions)]


def list_parts(study: Study) -> Markup:
    rows = []
    for part in study.parts.values():
        names = [f"{part.name}.{form}" for form in ("html", "json", "csv", "log")]
        files = [link(name, name) for name in names if (study.settings.folder / name).exists()]
        outcome = tag(part.outcome, STYLES.get(part.outcome, "caution"))
        rows.append([part.title, outcome, seconds(round(part.elapsed_s, 1) or None), join(files)])
    return table(["part", "outcome", "took", "details"], rows)


def render(study: Study) -> str:
    settings = study.settings
    title = f"thorring study: {settings.label}" if settings.label else "thorring study"
    blocks = [
        element("title", title),
        element("h1", title),
        *state_problems(study),
        *state_devices(study),
        element("p", f"{size(settings.size_bytes)} a rank. Started {study.started}."),
        list_parts(study),
    ]
    for name, show in sections.IN_READING_ORDER.items():
        if content := show(study.parts[name], settings.folder):
            blocks += [element("h2", study.parts[name].title), content]
    return HEAD + "\n".join(blocks) + "\n</html>\n"
