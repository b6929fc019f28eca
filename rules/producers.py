"""The programs whose decisions the rules model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Producer:
    """A ggml CUDA backend.

    The versions are this project's own labels, listed in docs/rules.md; no log line carries one.
    """

    name: str
    version: int

    @property
    def is_fork(self) -> bool:
        return self.name == "lucebox"

    def fork_since(self, version: int) -> bool:
        return self.is_fork and self.version >= version

    @property
    def variable_prefix(self) -> str:
        return "LUCE_" if self.fork_since(6) else "DFLASH_"


LUCEBOX = Producer("lucebox", 3)
LUCEBOX_RENAMED = Producer("lucebox", 6)
UPSTREAM_OLD_VETO = Producer("upstream", 1)  # before 2026-08-11
UPSTREAM = Producer("upstream", 2)
