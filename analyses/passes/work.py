"""A trace's kernels in the order of their launch, with the landmarks of a transformer layer among them."""

from functools import cached_property

import polars as pl

from moetrace.analyses.executions.host_calls import launch_key

# By short name, in llama.cpp and ik_llama.cpp.
_LANDMARKS = {
    "norm": r"^(fused_(add_)*)?(rms_)?norm_f32",
    "scale": r"^scale_f32",
    "rope": r"rope",
    "router": r"topk_moe|simple_moe|argsort",
    "matmul": r"mul_mat|(?i:gemm|gemv|nvjet)|^Kernel2?$|dot_kernel",
    "gather": r"^k_get_rows|^k_copy_src_to_contiguous",
}
_COLUMNS = ("pid", "device", "stream", "start_ns", "duration_ns", "correlation_id", "name_id", "grid_x", "grid_y")


class Work:
    """`rows` are addressed by position. A graph whose kernels were not traced is one row, without a name."""

    def __init__(self, kernels: pl.DataFrame, hidden_graphs: pl.DataFrame) -> None:
        rows = kernels.select(*_COLUMNS, in_graph=pl.col("graph_node_id").is_not_null())
        if hidden_graphs.height:
            hidden = hidden_graphs.drop("graph_id").with_columns(in_graph=True)
            rows = pl.concat([rows, hidden], how="diagonal")
        rows = rows.with_columns(key=launch_key(rows["pid"], rows["correlation_id"]))
        self.rows = rows if rows["key"].is_sorted() else rows.sort("key", maintain_order=True)
        self._names = kernels.select("name_id", "short_name")[kernels["name_id"].arg_unique()]
        self._positions: dict[str, pl.Series] = {}

    def positions(self, landmark: str) -> pl.Series:
        if landmark not in self._positions:
            named = self._names.filter(pl.col("short_name").str.contains(_LANDMARKS[landmark]))["name_id"]
            found = self.rows["name_id"].is_in(named.implode()).arg_true() if len(named) else named
            if landmark == "norm":  # of whole rows, one block each; a norm per attention head has a grid y
                found = found.filter(self.rows["grid_y"].gather(found) == 1)
            self._positions[landmark] = found.cast(pl.Int64)
        return self._positions[landmark]

    @cached_property
    def layers(self) -> pl.Series:
        """The position of each layer's router. Routing by groups sorts several times after one norm."""
        routers = self.positions("router")
        return routers.filter(self.positions("norm").search_sorted(routers).is_first_distinct())

    def at(self, column: str, positions: pl.Series) -> pl.Series:
        """Null outside the trace."""
        return self.rows[column].gather(positions.set(~positions.is_between(0, self.rows.height - 1), None))

    def last(self, landmark: str, before: pl.Series) -> pl.Series:
        """-1 where there is none."""
        found = self.positions(landmark)
        return pl.concat([pl.Series([-1]), found]).gather(found.search_sorted(before))

    def first(self, landmark: str, since: pl.Series) -> pl.Series:
        """The number of rows where there is none."""
        found = self.positions(landmark)
        return pl.concat([found, pl.Series([self.rows.height])]).gather(found.search_sorted(since))

    def is_a(self, landmark: str, positions: pl.Series) -> pl.Series:
        return self.last(landmark, positions + 1) == positions
