"""The shape of an MMVQ block: teams of warps that stream strips, and the activations that it keeps."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import ceil, sqrt

from moetrace.instrumented.contract import GROUPING_BYTES, PRODUCT_COLUMNS, STREAM_WARPS, WARP
from moetrace.instrumented.gpu import HOPPER_CC, Gpu
from moetrace.instrumented.matmul.checks import SizedNode
from moetrace.instrumented.matmul.layout import FOUR_BITS, ceil_div, long_span, slice_bytes, slices, strip_bytes, strips
from moetrace.instrumented.matmul.options import Options
from moetrace.rules.errors import MoetraceError

_STATIC_BYTES = GROUPING_BYTES + 1024  # with what the driver keeps of each block
_SHORT_RUN = 64  # slices on a multiprocessor; up to here, starting more warps costs more than they save
LONG_RUN = 128  # slices; from here on, DRAM's pace counts for more than the first and last products
_TEAM_SUM = 0.45  # the time of adding up a team's sums, in slices
_SHORT_K = 3072
_FEWER_WARPS = 12
_ENOUGH_BYTES = 100 * 1024  # under way to a multiprocessor; more only wait longer
_WHOLE_TEAMS = (1, 2, 3, 4, 5, 7, 8)  # sizes that use nearly all of a block's warps


@dataclass(frozen=True)
class StreamShape:
    """`teams` of `team` warps, each with a ring of `stages` spans of `span` slices.

    The block converts and keeps `columns` of activations itself, or none. A group has up to `group` pairs.
    """

    team: int
    teams: int
    stages: int
    columns: int = 0
    group: int = 1
    span: int = 1
    bulk: bool = False

    def shared_bytes(self, node: SizedNode) -> int:
        """As strip_stream.cuh and shared_columns.cuh divide it."""
        ring = self.stages * strip_bytes(node, span=self.span, bulk=self.bulk)
        sums = 256 * ceil_div(max(self.columns, 1), 2)
        columns = 32 * slices(node) + self.columns * (512 * slices(node) + 16) if self.columns else 0
        return self.team * self.teams * (ring + sums) + columns

    def resident(self, node: SizedNode, gpu: Gpu) -> int:
        """The blocks that fit on a multiprocessor."""
        by_memory = (gpu.shared_bytes + 1024) // (self.shared_bytes(node) + _STATIC_BYTES)
        return min(by_memory, STREAM_WARPS // (self.team * self.teams))


def stream_shape(node: SizedNode, variant: str, options: Options, gpu: Gpu) -> StreamShape:
    for shape in _candidates(node, variant, options, gpu):
        if shape.resident(node, gpu):
            return shape
    raise MoetraceError(f"k = {node.k} is too long for {variant} in the shared memory of {gpu.name}; force mmq")


def run_length(node: SizedNode, variant: str, gpu: Gpu) -> float:
    """The slices of strips that one multiprocessor streams."""
    reads = {"grouped": node.distinct_experts, "generic": node.top_k}.get(variant, node.pairs)
    return reads * strips(node) * slices(node) / gpu.multiprocessors


def _candidates(node: SizedNode, variant: str, options: Options, gpu: Gpu) -> Iterator[StreamShape]:
    """The best first, then ones that need less shared memory."""
    run, bulk = run_length(node, variant, gpu), bool(options.bulk_copies)
    tasks = run / slices(node)
    roomy = [(16, 2, 1), (8, 2, 1)] if run > _SHORT_RUN else [(8, 2, 1)]  # warps, stages and span
    if options.policy == "tuned" and gpu.cc == HOPPER_CC and variant in ("single", "grouped"):
        if bulk and run > LONG_RUN:
            yield from _whole_row_shapes(node, variant)
        roomy[:0] = _tuned_rings(node, options, run)
    for least_stages, rings in ((2, roomy), (1, [(8, 1, 1), (4, 1, 1)])):
        if variant == "moe":
            most_team = max(1, min(8, slices(node), STREAM_WARPS // node.width))
            team = ceil_div(slices(node), ceil_div(slices(node), most_team))
            yield StreamShape(team, node.width, least_stages, bulk=bulk)
        for (columns, group), (warps, stages, span) in product(_columns_and_groups(node, variant), rings):
            # In a short run, more teams beat larger ones.
            to_fit = warps if run > _SHORT_RUN or span > 1 else min(warps, 8)
            for team in _teams_by_speed(node, tasks, to_fit, span, grouped=variant == "grouped")[:1]:
                teams = min(warps // team, ceil(tasks)) if variant == "single" else warps // team
                yield StreamShape(team, teams, stages, columns, group, span, bulk)


def _whole_row_shapes(node: SizedNode, variant: str) -> list[StreamShape]:
    """DRAM is fastest when a team asks for much of each row at once. That is worth more than room for two groups."""
    span = long_span(node)
    spans = slices(node) // span
    team = max(size for size in _WHOLE_TEAMS if spans % size == 0)
    if span == 1 or (team == 1 and spans > 1):
        return []
    crowded = STREAM_WARPS * strip_bytes(node, span=span, bulk=True) > _ENOUGH_BYTES
    teams = (_FEWER_WARPS if crowded and _FEWER_WARPS % team == 0 else STREAM_WARPS) // team
    choices = _columns_and_groups(node, variant)
    largest = max(group for _, group in choices)
    return [StreamShape(team, teams, 1, columns, group, span, True) for columns, group in choices if group == largest]


def _tuned_rings(node: SizedNode, options: Options, run: float) -> list[tuple[int, int, int]]:
    """Warps, stages and span. The shortest runs are asked for whole; with prefetch, by a block small enough for the
    next kernel's to start beside it. Four-bit types gain more from long spans.
    """
    span = long_span(node) if options.bulk_copies else 1
    if run <= _SHORT_RUN / 2:
        small = span == 1 or (options.prefetch and slice_bytes(node) > FOUR_BITS)
        return [(8, 3, 1) if small else (_FEWER_WARPS, 1, span)]
    return [(16, 1, span), (_FEWER_WARPS, 1, span)] if run > _SHORT_RUN and span > 1 else [(16, 2, 1)]


def _columns_and_groups(node: SizedNode, variant: str) -> list[tuple[int, int]]:
    if variant != "grouped":
        return [] if variant == "moe" else [(int(variant == "single"), 1)]
    # Room for two groups spares a block the stall between them, which counts where they are short.
    most = 4 if node.k <= _SHORT_K and node.load <= 1 else PRODUCT_COLUMNS
    groups = [group for group in (8, 4, 2, 1) if group <= most and group < 2 * node.width]
    return [(columns, group) for group in groups for columns in (2 * group, group) if columns <= PRODUCT_COLUMNS]


def _teams_by_speed(node: SizedNode, tasks: float, warps: int, span: int, *, grouped: bool) -> list[int]:
    """Large teams share few strips evenly; small ones waste less on a row's last slices and on their sums."""

    def time(team: int) -> float:
        teams = warps // team
        rounds = (tasks + teams - 1) / teams if grouped else ceil(tasks / teams)
        return rounds * (span * ceil_div(slices(node), span * team) + _TEAM_SUM * (team > 1)) * sqrt(team * teams)

    least_warps = ceil_div(node.pairs, WARP) if grouped else 1  # a thread for each pair
    least_team = 4 if slices(node) >= 16 else 2 if slices(node) >= 8 else 1  # DRAM wants long runs of a long row
    sizes = range(ceil_div(least_team, span), min(8, warps, slices(node) // span) + 1)
    return sorted((team for team in sizes if warps // team * team >= least_warps), key=time)
