"""The executions that one block of telemetry stands for. A log has few distinct blocks, so this is plain Python."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any

from moetrace.rules.ggml_types import is_quantized

Fields = dict[str, Any]

_COPIED = (
    *("layer", "device", "type", "width", "top_k", "n_experts", "ne11", "rows", "k"),
    *("path", "variant", "reason", "failed", "forced", "mmvq_max"),
)
_ROLE = re.compile(r"(?<![a-z])(gate_up|gate|up|down)(?![a-z])")
_LAYER = re.compile(r"-([0-9]{1,6})$")


@dataclass
class Template:
    """Each execution has the offsets of its lines within the block. `irregular`: the lines do not fit together."""

    executions: list[Fields] = field(default_factory=list)
    launched: bool = False
    irregular: bool = False


@dataclass
class _Launch:
    dispatch: Fields | None = None
    mmvq: Fields | None = None

    @property
    def name(self) -> str | None:
        """The graph node's name; a fused launch has none."""
        return self.dispatch["name"] if self.dispatch and not self.dispatch["fused"] else None

    @property
    def first(self) -> Fields:
        return self.dispatch or self.mmvq or {}


def read_block(events: Sequence[Fields], *, prints_mmvq: bool, ends_log: bool) -> Template:
    lines = [event | {"offset": offset} for offset, event in enumerate(events)]
    nodes = [line for line in lines if line["event"] == "graph"]
    launches = _launches(lines)
    if not launches and all(node["node_eligible"] for node in nodes):
        return Template([_execution(_Launch(), [node]) | {"path": _scanned_path(node)} for node in nodes])
    template = Template(launched=True)
    scan_is_whole = bool(nodes) and nodes[-1]["node_eligible"]  # early versions stop at the first veto
    for index, launch in enumerate(launches):
        skipped, own = _nodes_of(launch, nodes, launches[index + 1 :] if launch.name is None else [])
        _add_silent(template, skipped)
        template.executions.append(_execution(launch, own))
        nodes = nodes[len(skipped) + len(own) :]
        lacks_mmvq = prints_mmvq and launch.first["path"] == "mmvq" and not launch.mmvq
        template.irregular |= bool(lacks_mmvq or (scan_is_whole and not own))
    _add_silent(template, nodes)
    while ends_log and template.executions and template.executions[-1]["path"] is None:
        template.executions.pop()
    _fill_from_neighbours(template.executions)
    return template


def _launches(lines: Sequence[Fields]) -> list[_Launch]:
    launches: list[_Launch] = []
    for line in lines:
        if line["event"] == "dispatch":
            launches.append(_Launch(dispatch=line))
        elif line["event"] == "mmvq":
            last = launches[-1].first if launches and not launches[-1].mmvq else {}
            if last.get("path") == "mmvq" and all(last[key] == line[key] for key in ("type", "width", "pairs")):
                launches[-1].mmvq = line
            else:
                launches.append(_Launch(mmvq=line))
    return launches


def _nodes_of(launch: _Launch, nodes: list[Fields], later: Sequence[_Launch]) -> tuple[list[Fields], list[Fields]]:
    """The graph nodes passed over, and those that `launch` ran."""
    next_named = next((index for index, other in enumerate(later) if other.name is not None), len(later))
    stop = later[next_named].name if next_named < len(later) else None
    free = next((index for index, node in enumerate(nodes) if node["name"] == stop), len(nodes))
    for index, node in enumerate(nodes[:free]):
        if _same_work(node, launch.first) and launch.name in (None, node["name"]):
            # A launch that fused only a bias ran one node.
            takes_two = launch.name is None and free - index - 2 >= next_named and _is_gate_and_up(nodes[index:][:2])
            return nodes[:index], nodes[index : index + 1 + takes_two]
    return [], []


def _same_work(one: Fields, other: Fields) -> bool:
    return bool(one["type"] == other["type"] and one["width"] == other["width"])


def _is_gate_and_up(nodes: Sequence[Fields]) -> bool:
    return len(nodes) == 2 and _same_work(*nodes) and all(_role(node) in ("gate", "up", None) for node in nodes)


def _add_silent(template: Template, nodes: Sequence[Fields]) -> None:
    """Nodes that ran without a line: fused float ones and paired MMQ. Of any other the path is unknown."""
    while nodes:
        node, is_pair = nodes[0], _is_gate_and_up(nodes[:2])
        path: str | None
        if not is_quantized(node["type"]) and node["width"] == 1:
            path = "mmvf"
        else:
            path = "mmq" if is_pair and _scanned_path(node) == "mmq" else None
        count = 2 if path and is_pair else 1
        template.executions.append(_execution(_Launch(), nodes[:count]) | {"path": path, "fused": bool(path)})
        template.irregular |= path is None and not node["rocmfp3_ok"]
        nodes = nodes[count:]


def _scanned_path(node: Fields) -> str | None:
    if node["forced"] or node["rocmfp3_ok"]:
        return None
    return "mmvq" if node["mmvq_ok"] else "mmq" if node["mmq_ok"] else None


def _execution(launch: _Launch, nodes: Sequence[Fields]) -> Fields:
    lines = [line for line in (launch.mmvq, launch.dispatch, *nodes) if line]
    row = {key: next((line[key] for line in lines if line[key] is not None), None) for key in _COPIED}
    named = nodes or ([launch.dispatch] if launch.dispatch else [])
    layer = _LAYER.search(named[0]["name"]) if named else None
    if row["top_k"] is None and launch.first and row["width"]:
        row["top_k"] = launch.first["pairs"] // row["width"]
    return row | {
        "node": "+".join(line["name"] for line in named) if named else None,
        "layer": int(layer[1]) if layer and row["layer"] is None else row["layer"],
        "role": "gate_up" if len(nodes) == 2 or launch.first.get("fused") else _role(named[0]) if named else None,
        "path": row["path"] or ("mmvq" if launch.mmvq else None),
        "fused": launch.name is None if launch.first else None,
        "eligible": all(node["node_eligible"] for node in nodes) if nodes else None,
        "failed": row["failed"] if launch.first else None,
        "veto": next((node["failed"] for node in nodes if node["failed"]), None),
        "launch_offset": launch.first.get("offset"),
        "mmvq_offset": launch.mmvq["offset"] if launch.mmvq else None,
        "graph_offset": nodes[0]["offset"] if nodes else None,
    }


def _role(line: Fields) -> str | None:
    named = _ROLE.search(line["name"])
    return named[1] if named else "down" if line["ne11"] > 1 else None


def _fill_from_neighbours(executions: list[Fields]) -> None:
    """A fused launch is of the same layer, and so the same experts, as the down that follows it."""
    for (nameless, _), group in groupby(
        executions, lambda row: (row["node"] is None and not row["role"], row["width"])
    ):
        rows = list(group)
        for down in rows[1::2] if nameless and len(rows) % 2 == 0 else ():  # every node fused with a bias
            down["role"] = "down"
    for fused, down in pairwise(executions):
        if fused["fused"] and fused["role"] != "down" and down["role"] == "down" and fused["width"] == down["width"]:
            known = {"role": "gate_up", "ne11": 1} | {key: down[key] for key in ("layer", "n_experts", "top_k")}
            fused.update({key: value for key, value in known.items() if fused[key] is None})
