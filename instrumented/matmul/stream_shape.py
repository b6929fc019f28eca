"""The shape of an MMVQ block: teams of warps that stream strips, and the activations that it keeps."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, sqrt

from moetrace.instrumented.gpu import Gpu
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.instrumented.matmul.launches import WARP
from moetrace.instrumented.matmul.layout import ceil_div, slices, strip_bytes, strips
from moetrace.rules.errors import MoetraceError

MOST_COLUMNS = 8  # of a tensor-core product
_MOST_WARPS = 16  # on a multiprocessor, at the 128 registers that the launch bounds allow
_STATIC_BYTES = 3 * 1024 + 1024  # the grouped kernel's tables, and what the driver keeps of each block
_SHORT_RUN = 64  # slices on a multiprocessor; up to here, starting more warps costs more than they save
_TEAM_SUM = 0.45  # the time of adding up a team's sums, in slices
_SHORT_K = 3072


@dataclass(frozen=True)
class StreamShape:
    """`teams` of `team` warps, each with a ring of `stages` slices.

    The block converts and keeps `columns` of activations itself, or none. A group has up to `group` pairs.
    """

    team: int
    teams: int
    stages: int
    columns: int = 0
    group: int = 1

    def shared_bytes(self, node: SizedNode) -> int:
        """As strip_stream.cuh and shared_columns.cuh divide it."""
        of_warp = self.stages * strip_bytes(node) + 256 * ceil_div(max(self.columns, 1), 2)
        columns = 32 * slices(node) + self.columns * (512 * slices(node) + 16) if self.columns else 0
        return self.team * self.teams * of_warp + columns

    def resident(self, node: SizedNode, gpu: Gpu) -> int:
        """The blocks that fit on a multiprocessor."""
        by_memory = (gpu.shared_bytes + 1024) // (self.shared_bytes(node) + _STATIC_BYTES)
        return min(by_memory, _MOST_WARPS // (self.team * self.teams))


def stream_shape(node: SizedNode, variant: str, gpu: Gpu) -> StreamShape:
    for shape in _candidates(node, variant, gpu):
        if shape.resident(node, gpu):
            return shape
    raise MoetraceError(f"k = {node.k} is too long for {variant} in the shared memory of {gpu.name}; force mmq")


def _candidates(node: SizedNode, variant: str, gpu: Gpu) -> Iterator[StreamShape]:
    """The best first, then ones that need less shared memory."""
    reads = {"grouped": node.distinct_experts, "generic": node.top_k}.get(variant, node.pairs)
    tasks = reads * strips(node) / gpu.multiprocessors
    warps = (16, 8) if tasks * slices(node) > _SHORT_RUN else (8,)
    for stages in (2, 1):
        if variant == "moe":
            most_team = max(1, min(8, slices(node), _MOST_WARPS // node.width))
            yield StreamShape(ceil_div(slices(node), ceil_div(slices(node), most_team)), node.width, stages)
        for columns, group in _columns_and_groups(node, variant):
            for most_warps in warps if stages > 1 else (8, 4):
                for team in _teams_by_speed(node, tasks, most_warps, grouped=variant == "grouped")[:1]:
                    yield StreamShape(team, most_warps // team, stages, columns, group)


def _columns_and_groups(node: SizedNode, variant: str) -> list[tuple[int, int]]:
    if variant != "grouped":
        return [] if variant == "moe" else [(int(variant == "single"), 1)]
    # Room for two groups spares a block the stall between them, which counts where they are short.
    most = 4 if node.k <= _SHORT_K and node.load <= 1 else MOST_COLUMNS
    groups = [group for group in (8, 4, 2, 1) if group <= most and group < 2 * node.width]
    return [(columns, group) for group in groups for columns in (2 * group, group) if columns <= MOST_COLUMNS]


def _teams_by_speed(node: SizedNode, tasks: float, warps: int, *, grouped: bool) -> list[int]:
    """Large teams share few strips evenly; small ones waste less on a row's last slices and on their sums."""

    def time(team: int) -> float:
        teams = warps // team
        rounds = (tasks + teams - 1) / teams if grouped else ceil(tasks / teams)
        return rounds * (ceil_div(slices(node), team) + _TEAM_SUM * (team > 1)) * sqrt(team * teams)

    least_warps = ceil_div(node.pairs, WARP) if grouped else 1  # a thread for each pair
    least_team = 4 if slices(node) >= 16 else 2 if slices(node) >= 8 else 1  # DRAM wants long runs of a long row
    sizes = range(least_team, min(8, warps, slices(node)) + 1)
    return sorted((team for team in sizes if warps // team * team >= least_warps), key=time)
