"""The settings that are tried for nccl-tuned, the choice among them, and that choice for others."""

import shlex

from .model import Part, Report

TOPOLOGY_FILE = "nccl-topology.xml"
# A smaller gain over the engine's own settings may be chance.
LEAST_GAIN = 1.03


def candidates(lanes: int) -> list[list[str]]:
    """The engine's own settings first: a channel to a lane, each with one thread and two sockets.
    Each of the others changes one thing."""
    return [
        [],
        ["--nccl-threads=2", "--nccl-sockets=1"],
        ["--nccl-threads=1", "--nccl-sockets=4"],
        ["--nccl-buffer=16MiB"],
        [f"--nccl-channels={2 * max(lanes, 2)}"],
    ]


def name(flags: list[str]) -> str:
    return " ".join(flags) or "its own settings"


def best(tune: Part) -> Report:
    """The fastest result that was right; empty if there is none."""
    return min(
        (result for result in tune.rows("results") if not result["wrong"]),
        key=lambda result: result["median_s"] * (LEAST_GAIN if result["nccl_flags"] else 1),
        default={},
    )


def variables(result: Report) -> str:
    """As shell commands. One that only some hosts need is in a comment that names them."""
    ranks_by_command: dict[str, list[Report]] = {}
    for rank in result["ranks"]:
        for variable, value in (rank.get("nccl_variables") or {}).items():
            # It only tells apart ranks that share a GPU, and is new for every job.
            if variable != "NCCL_HOSTID":
                command = f"export {variable}={shlex.quote(value)}"
                ranks_by_command.setdefault(command, []).append(rank)
    common, special = [], []
    for command, ranks in sorted(ranks_by_command.items()):
        if len(ranks) == len(result["ranks"]):
            common.append(command)
        else:
            hosts = dict.fromkeys(rank["host"] for rank in ranks)
            special.append(f"# On {', '.join(hosts)}: {command}")
    if result.get("nccl_topology"):
        special.append(
            f"# Copy {TOPOLOGY_FILE} from the study's folder to each host's home folder."
        )
        special.append(f'export NCCL_TOPO_FILE="$HOME/{TOPOLOGY_FILE}"')
    return "\n".join(common + special)


def conclusion(result: Report) -> str:
    return (
        f"The study keeps nccl-tuned with {name(result['nccl_flags'])}. "
        "These variables give any NCCL program the same settings:"
    )
