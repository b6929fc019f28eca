"""Counts API calls of a kind up to a launch. Correlation ids rise within a process, so they order its calls."""

import polars as pl

_KINDS = {
    "wait": r"^cu(da)?(Stream|Event)Synchronize",  # cuBLAS waits for the whole device in mid-step, on first use
    "begin_capture": r"^cu(da)?StreamBeginCapture",
    "end_capture": r"^cu(da)?StreamEndCapture",
    "graph_setup": r"^cu(da)?(StreamEndCapture|GraphInstantiate|GraphExecUpdate)",
    "graph_launch": r"^cu(da)?GraphLaunch",
    "launch": r"^cu(da)?Launch(Cooperative)?Kernel",
}
_IDS_PER_PROCESS = 2**32


def launch_key(pid: pl.Series, correlation_id: pl.Series) -> pl.Series:
    return pid * _IDS_PER_PROCESS + correlation_id.fill_null(0)


class HostCalls:
    def __init__(self, api_calls: pl.DataFrame) -> None:
        self.known = not api_calls.is_empty()
        self._calls = api_calls
        self._names = api_calls.select("name_id", "name")[api_calls["name_id"].arg_unique()]
        self._keys: dict[str, pl.Series] = {}

    def of_kind(self, kind: str) -> pl.DataFrame:
        ids = self._names.filter(pl.col("name").str.contains(_KINDS[kind]))["name_id"]
        calls = self._calls.select("pid", "tid", "start_ns", "correlation_id")
        return calls.filter(self._calls["name_id"].is_in(ids.implode())) if len(ids) else calls.clear()

    def keys(self, kind: str) -> pl.Series:
        if kind not in self._keys:
            calls = self.of_kind(kind)
            self._keys[kind] = launch_key(calls["pid"], calls["correlation_id"]).sort()
        return self._keys[kind]

    def count(self, kind: str, pid: pl.Series, correlation_id: pl.Series) -> pl.Series:
        """Only differences within a process have a meaning."""
        return self.before(kind, launch_key(pid, correlation_id))

    def before(self, kind: str, keys: pl.Series) -> pl.Series:
        return self.keys(kind).search_sorted(keys).cast(pl.Int64)

    def nearest(self, kind: str, keys: pl.Series, *, after: bool = False) -> pl.Series:
        """The key of the last such call before each of `keys`, or the first after; else the end of its process."""
        padded = pl.concat([pl.Series([0]), self.keys(kind), pl.Series([2**62])])
        found = padded.gather(self.before(kind, keys) + after)
        process_start = keys // _IDS_PER_PROCESS * _IDS_PER_PROCESS
        return found.clip(process_start, process_start + _IDS_PER_PROCESS - 1)
