"""What a capture tells of the process behind it: its build, its device and its environment."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from moetrace.analyses.frames import Frames
from moetrace.analyses.verdicts import Basis, Evidence
from moetrace.rules.devices import Device
from moetrace.rules.environment import PREFIXES, RENAMED_VARIABLES, Switches, other_spelling, read_switches
from moetrace.rules.producers import Producer

_OLD_PREFIX, _NEW_PREFIX = PREFIXES
_LATEST = {"lucebox": 3, "upstream": 2}


@dataclass(frozen=True)
class Context:
    """None is unknown. `environment` is complete only if `environment_known`; `prefix` is the one that is read."""

    producer_name: str | None
    version: int | None
    prefix: str | None
    device: Device | None
    environment: Mapping[str, str]
    environment_known: bool
    events: frozenset[str]
    trace: str | None

    @property
    def producer(self) -> Producer:
        """The fork stands in where the producer is unknown."""
        name = self.producer_name or "lucebox"
        renamed = name == "lucebox" and self.prefix == _NEW_PREFIX
        return Producer(name, 6 if renamed else self.version or _LATEST[name])

    @property
    def switches(self) -> Switches:
        """Where the spelling is unknown, either counts."""
        prefix = self.producer.variable_prefix
        values = {prefix + name: found[1] for name in RENAMED_VARIABLES if (found := self.setting(name))}
        others = {name: value for name, value in self.environment.items() if other_spelling(name) is None}
        return read_switches(others | values, self.producer)

    @property
    def setting_basis(self) -> Basis:
        return "derived" if self.prefix else "suspected"

    def setting(self, renamed: str) -> tuple[str, str] | None:
        """The full name and value of a variable that has two spellings, if it is set."""
        names = (prefix + renamed for prefix in ([self.prefix] if self.prefix else PREFIXES))
        return next(((name, self.environment[name]) for name in names if name in self.environment), None)

    def spelled(self, renamed: str, value: str | None = None) -> str:
        suffix = renamed if value is None else f"{renamed}={value}"
        if self.prefix:
            return self.prefix + suffix
        return f"{_OLD_PREFIX}{suffix} ({_NEW_PREFIX}{suffix} in newer builds)"

    def evidence(self, file: str | None, line: int | None) -> tuple[Evidence, ...]:
        if file and line is not None:
            return (Evidence(file, line),)
        return (Evidence(self.trace),) if self.trace else ()


def read_context(frames: Frames) -> Context:
    other_run = "different_runs" in frames.notes["code"]  # then the report's environment is not the log's
    settings = frames.settings.filter(pl.col("source") != "report") if other_run else frames.settings
    producers = frames.facts.filter(name="producer")
    traces = frames.sources.filter(kind="trace")["file"]
    known_by = frames.facts.filter(name="environment_known")
    context = Context(
        producer_name=producers["text"][0] if producers.height else None,
        version=producers["value"][0] if producers.height else None,
        prefix=None,
        device=_device(frames),
        environment=_environment(settings),
        environment_known=not (known_by.drop_nulls("line") if other_run else known_by).is_empty(),
        events=frozenset(frames.facts.filter(name="telemetry")["text"]),
        trace=traces[0] if len(traces) else None,
    )
    early_kernels = producers.height > bool(context.events) and producers["value"][-1] == 3
    return replace(context, prefix=_prefix(context, early_kernels))


def _environment(settings: pl.DataFrame) -> dict[str, str]:
    """An option overrides the log, and the log the report. A variable that differs between runs is left out."""
    environment: dict[str, str] = {}
    for source in ("report", "log", "option"):
        rows = settings.filter(~pl.col("name").str.starts_with("-"), source=source).unique(["name", "value"])
        environment |= dict(rows.filter(pl.col("name").is_unique()).select("name", "value").iter_rows())
    return environment


def _prefix(context: Context, early_kernels: bool) -> str | None:
    """The log tag is the same under both spellings. The variable that switched it on is not."""
    if context.producer_name != "lucebox":
        return None
    switched_on = [prefix for prefix in PREFIXES if context.environment.get(f"{prefix}MMID_TELEMETRY", "0") != "0"]
    if context.events and len(switched_on) == 1:
        return switched_on[0]
    early_lines = "graph" in context.events and (context.version or 0) < 5
    return _OLD_PREFIX if early_kernels or early_lines else None


def _device(frames: Frames) -> Device | None:
    """The architecture, if all devices in use share it."""
    devices = frames.devices.filter(pl.col("cc").is_not_null() | pl.col("gfx").is_not_null())
    in_use = devices.filter(pl.col("device").is_in(frames.decisions["device"].drop_nulls().unique().implode()))
    kinds = (in_use if in_use.height else devices).select(pl.col("cc").fill_null(0), "gfx").unique()
    return Device(*kinds.row(0)) if kinds.height == 1 else None
