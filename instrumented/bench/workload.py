"""A cell's operands. Every node has its own input, routing and output; the nodes rotate over copies of the weights."""

from functools import lru_cache
from itertools import cycle

import numpy as np

from moetrace.instrumented import gpu
from moetrace.instrumented.bench.cells import Cell
from moetrace.instrumented.bench.routing import random_ids
from moetrace.instrumented.bench.timing import NODES, Evaluation, as_graph
from moetrace.instrumented.matmul import ExpertWeights, Matmul

_MOST_COPIES = 16
_COPIES_BYTES = 2 << 30


class Workload:
    def __init__(self, cell: Cell) -> None:
        cp, node, random = gpu.cupy(), cell.node, np.random.default_rng(cell.node.width)
        self.node = node
        self.weights = weight_copies(node.type, node.n_experts, node.rows, node.k)
        self.ids = [random_ids(cell.routing, node.width, node.top_k, node.n_experts, random) for _ in range(NODES)]
        self.distinct_experts = float(np.mean([len(np.unique(ids)) for ids in self.ids]))
        self.bytes_read = self.distinct_experts * node.rows * node.row_bytes
        x = cp.asarray(random.standard_normal((node.width, node.ne11, node.k), np.float32))
        self.operands = [
            (weights, x.copy(), cp.asarray(ids), cp.empty((node.width, node.top_k, node.rows), np.float32))
            for weights, ids in zip(cycle(self.weights), self.ids)
        ]

    def evaluation(self, matmul: Matmul) -> Evaluation:
        def launch_all() -> None:
            for operands in self.operands:
                matmul.launch(*operands)

        return launch_all if matmul.plan.path == "sync_fallback" else as_graph(launch_all)


@lru_cache(maxsize=1)
def weight_copies(type_name: str, n_experts: int, rows: int, k: int) -> list[ExpertWeights]:
    gpu.cupy().get_default_memory_pool().free_all_blocks()
    copies = [ExpertWeights.random(type_name, n_experts=n_experts, rows=rows, k=k)]
    for seed in range(1, min(_MOST_COPIES, _COPIES_BYTES // copies[0].data.nbytes)):
        copies.append(ExpertWeights.random(type_name, n_experts=n_experts, rows=rows, k=k, seed=seed))
    return copies
