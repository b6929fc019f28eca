"""Where one forward pass ends and the next begins. Neither a wait nor a graph launch tells: each split has its own."""

import polars as pl

from moetrace.analyses.passes.handovers import handovers
from moetrace.analyses.passes.work import Work

_INDEX_RATIO = 32  # a token's embedding against its position, at least
_NARROWEST_EMBEDDING_BYTES = 4 * 512
_MOST_SPLIT_RESULTS = 3  # a CPU split fetches no more; a server's checkpoint saves two tensors per layer


def pass_starts(kernels: pl.DataFrame, copies: pl.DataFrame, hidden_graphs: pl.DataFrame) -> pl.Series:
    """The launch key of each pass's first kernel, in order."""
    work = Work(kernels, hidden_graphs)
    return work.at("key", with_openings(work, handovers(work, copies)).filter("opens")["position"])


def with_openings(work: Work, found: pl.DataFrame) -> pl.DataFrame:
    """Adds `opens` to the handovers, and `embeds` where the GPU starts with the first norm of a layer.

    A pass opens with the inputs that only the program can give: embeddings, positions and a mask. After logits any
    sign of them will do. But a prompt's inner ubatches have no logits, nor has a model whose output layer is on the
    CPU, and then the inputs must be told from a CPU split's result, from dense weights and from the next GPU's share.
    """
    at = found["position"]
    norm = at + work.is_a("scale", at)  # some models scale their embeddings
    row_bytes = pl.col("opening_bytes") / work.at("grid_x", norm)
    embeds = work.is_a("norm", norm) & (row_bytes >= _NARROWEST_EMBEDDING_BYTES) & (row_bytes % 4 == 0)
    rows = found.with_columns(embeds=embeds.fill_null(False), stream=work.at("stream", at))

    has_index = (pl.col("smallest_input") * _INDEX_RATIO <= pl.col("largest_input")).fill_null(False)
    has_all = has_index & (pl.col("inputs") >= 3)
    awaits_experts = work.last("router", at) > work.last("matmul", at)
    awaits_experts &= work.at("name_id", at - 1).is_not_null()
    # Under -ngl the GPU still gets a CPU layer's rope, which has enough rows to be offloaded.
    mid_layer = awaits_experts | work.is_a("rope", at - 1) | pl.col("downloads").is_between(2, _MOST_SPLIT_RESULTS)
    possible = pl.col("precedes_work") & (pl.col("upload_bytes") == 0) & ~pl.col("crosses_gpus")
    after_logits = ~pl.col("follows_work") | (pl.col("read_bytes").is_not_null() & ~awaits_experts)
    certain = possible & after_logits & (has_index | pl.col("embeds"))
    likely = possible & ((has_all & pl.col("embeds")) | ((has_all | pl.col("embeds")) & ~mid_layer))
    rows = rows.with_columns(certain=certain, likely=likely)
    first_gpu = pl.col("stream").is_in(pl.col("stream").filter("certain").implode(), nulls_equal=True)
    opens = pl.col("certain") | (pl.col("likely") & (first_gpu | ~pl.col("certain").any()).over("pid"))
    return rows.with_columns(opens=opens).drop("certain", "likely")
