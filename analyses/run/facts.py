"""The frame `facts`, typed. No other module looks a fact up by its name."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from moetrace.parsers.schemas import conform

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
    flags_recorded: bool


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
        flags_recorded="flags_known" in rows,
    )


def as_load_lines(facts: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """The little that an export of the first release holds of a load. A draft model came second in it."""
    sizes = facts.filter(pl.col("name").is_in(MODEL_SIZES)).sort(pl.col("value") == 0, maintain_order=True)
    totals = facts.filter(name="offloadable_layers").select("file", "line", of="value")
    offloaded = facts.filter(name="offloaded_layers").join(totals, on=["file", "line"], maintain_order="left")
    overrides = facts.filter(name="experts_on_cpu").with_columns(name=pl.format("blk.{}.ffn_exps", "value"))
    parts = {
        "figure": sizes.unique("name", keep="first", maintain_order=True),
        "offloaded": offloaded.sort(pl.col("value") < pl.col("of"), maintain_order=True).tail(1),
        "override": overrides.with_columns(text=pl.lit("CPU"), value=None),
    }
    return pl.concat(conform(rows.with_columns(kind=pl.lit(kind)), schema) for kind, rows in parts.items())


def banner_lines(facts: pl.DataFrame, file: str) -> pl.Series:
    """Where a process starts."""
    return facts.filter(name="run_start", file=file)["line"]


def load_lines(facts: pl.DataFrame, file: str) -> pl.Series:
    """Where a model is loaded."""
    return facts.filter(name="n_layer", file=file)["line"]
