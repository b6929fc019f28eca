"""CUDA graphs by the fork's rules: scan, warm up, capture, replay, and start again when the shape changes."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from moetrace.instrumented.sites import Site
from moetrace.instrumented.telemetry import Telemetry, nvtx_range
from moetrace.rules.cuda.graphs import WARM_UP_STEPS, Eligibility, node_eligibility, path_is_eligible, process_blockers
from moetrace.rules.cuda.node import Setup

Mode = Literal["eager", "capture", "replay"]


class GraphRunner:
    """Holds one graph, as ggml does for each key, so shapes that alternate are never captured."""

    def __init__(self, setup: Setup, telemetry: Telemetry | None) -> None:
        self._setup = setup
        self._telemetry = telemetry
        self._enabled = not process_blockers(setup)
        self._shape: Hashable = None
        self._unchanged_steps = 0
        self._graph: Any = None
        self._captured_in_step = -1
        self._eligibility: dict[tuple[Site, str | None], Eligibility] = {}

    def choose_mode(self, shape: Hashable, sites: Sequence[Site], step: int, veto: str | None = None) -> Mode:
        """`veto` names what makes every node of this step ineligible. A vetoed step leaves the graph as it is."""
        if not self._enabled or not self._scan(sites, step, veto):
            return "eager"
        self._unchanged_steps = self._unchanged_steps + 1 if shape == self._shape else 0
        self._shape = shape
        if self._unchanged_steps < WARM_UP_STEPS:
            if self._graph is not None and self._telemetry:
                self._telemetry.warm_up("reset", step)
            self._graph = None
            return "eager"
        if self._graph is not None:
            return "replay"
        if self._telemetry:
            self._telemetry.warm_up("complete", step)
        return "capture"

    def run(self, mode: Mode, walk: Callable[[], None], stream: Any, step: int) -> None:
        """`walk` launches the step's kernels on `stream`."""
        if mode == "eager":
            walk()
            return
        if mode == "capture":
            self._graph, self._captured_in_step = _capture(walk, stream), step
        with nvtx_range(self._telemetry, "launch", capture=self._captured_in_step):
            self._graph.launch(stream)

    def _scan(self, sites: Sequence[Site], step: int, veto: str | None) -> bool:
        if self._telemetry is None:
            return veto is None and all(self._is_eligible(site) for site in sites)
        compatible = True
        for site in sites:
            eligible = veto is None and self._is_eligible(site)
            if (site, veto) not in self._eligibility:
                self._eligibility[site, veto] = replace(
                    node_eligibility(site.plan.node, self._setup), eligible=eligible
                )
            self._telemetry.graph_node(site, self._eligibility[site, veto], step, veto)
            compatible &= eligible
        return compatible

    def _is_eligible(self, site: Site) -> bool:
        """By the path that will run, which forcing may have changed."""
        return bool(path_is_eligible(site.plan.node.quantized, site.plan.path, self._setup.producer))


def _capture(walk: Callable[[], None], stream: Any) -> Any:
    stream.begin_capture()
    try:
        walk()
    except BaseException:
        with suppress(RuntimeError):  # a stream left capturing would refuse all later work
            stream.end_capture()
        raise
    return stream.end_capture()
