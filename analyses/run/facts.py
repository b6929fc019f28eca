"""The frame `facts`, typed. No other module looks a fact up by its name."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

MODEL_SIZES = ("n_layer", "n_expert", "n_expert_used", "n_embd", "n_ff_exp")


@dataclass(frozen=True)
class Facts:
    """Tuples hold distinct values, in the order of the log.

    `producers` has a name and version from the telemetry, if there is any, and then from the kernels.
    `signs` has the keys of `parsers.signs.KNOWN`, each with the build that its line states.
    """

    producers: tuple[tuple[str, int | None], ...]
    signs: Mapping[str, int | None]
    commits: tuple[str, ...]
    sizes: Mapping[str, tuple[int, ...]]
    offloaded_layers: tuple[int, ...]
    telemetry: frozenset[str]
    has_banner: bool
    ggml_kernels: bool
    router_kernels: bool
    environment_logged: bool
    environment_recorded: bool


def read_facts(facts: pl.DataFrame) -> Facts:
    rows: dict[str, list[tuple[str, int | None, bool]]] = {}
    distinct = facts.select("name", "text", "value", pl.col("line").is_not_null()).unique(maintain_order=True)
    for name, text, value, in_log in distinct.iter_rows():
        rows.setdefault(name, []).append((text, value, in_log))

    def values(name: str) -> tuple[int, ...]:
        return tuple(value for _, value, _ in rows.get(name, ()) if value is not None)

    def texts(name: str) -> tuple[str, ...]:
        return tuple(text for text, _, _ in rows.get(name, ()) if text)

    known_in_log = {in_log for _, _, in_log in rows.get("environment_known", ())}
    return Facts(
        producers=tuple(facts.filter(name="producer").select("text", "value").iter_rows()),
        signs={text: value for text, value, _ in rows.get("sign", ())},
        commits=texts("build"),
        sizes={name: values(name) for name in MODEL_SIZES},
        offloaded_layers=values("offloaded_layers"),
        telemetry=frozenset(texts("telemetry")),
        has_banner="run_start" in rows,
        ggml_kernels="ggml_kernels" in rows,
        router_kernels="router_kernels" in rows,
        environment_logged=True in known_in_log,
        environment_recorded=False in known_in_log,
    )


def banner_lines(facts: pl.DataFrame, file: str) -> pl.Series:
    """Where a process starts."""
    return facts.filter(name="run_start", file=file)["line"]


def load_lines(facts: pl.DataFrame, file: str) -> pl.Series:
    """Where a model is loaded."""
    return facts.filter(name="n_layer", file=file)["line"]
