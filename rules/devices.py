"""What the rules need to know of a GPU."""

from dataclasses import dataclass

_AMD_FAMILIES = (
    (("gfx908", "gfx90a"), "CDNA"),
    (("gfx94", "gfx95"), "CDNA3"),
    (("gfx8", "gfx9"), "GCN"),
    (("gfx10",), "RDNA2"),  # RDNA1 follows the same rules
    (("gfx115",), "RDNA3.5"),
    (("gfx11",), "RDNA3"),
    (("gfx12",), "RDNA4"),
)


@dataclass(frozen=True)
class Device:
    """An NVIDIA GPU by `cc` (100 x major + 10 x minor), or an AMD one by `gfx` (such as "gfx1151")."""

    cc: int = 0
    gfx: str | None = None
    index: int = 0

    @property
    def known(self) -> bool:
        return bool(self.cc or self.gfx)

    @property
    def is_amd(self) -> bool:
        return self.gfx is not None

    @property
    def amd_family(self) -> str | None:
        return next((family for prefixes, family in _AMD_FAMILIES if (self.gfx or "").startswith(prefixes)), None)

    @property
    def is_rdna3_or_4(self) -> bool:
        return self.amd_family in ("RDNA3", "RDNA3.5", "RDNA4")
