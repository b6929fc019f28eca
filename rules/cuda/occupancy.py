"""How many blocks of a kernel fit on one NVIDIA multiprocessor, and which resource runs out first."""

from dataclasses import dataclass

WARP = 32
_KIB = 1024
_REGISTERS_PER_SM = 65536
_REGISTER_UNIT = 256  # a warp's registers are allocated in this unit


@dataclass(frozen=True)
class Multiprocessor:
    warps: int
    blocks: int
    shared_bytes: int
    shared_unit: int = 128
    shared_reserved: int = _KIB  # taken by the driver from every block
    partitions: int = 4  # the register file is split evenly, and a warp cannot straddle two parts


_MULTIPROCESSORS = {
    600: Multiprocessor(64, 32, 64 * _KIB, 256, 0, partitions=2),
    610: Multiprocessor(64, 32, 96 * _KIB, 256, 0),
    620: Multiprocessor(64, 32, 64 * _KIB, 256, 0),
    700: Multiprocessor(64, 32, 96 * _KIB, 256, 0),
    720: Multiprocessor(64, 32, 96 * _KIB, 256, 0),
    750: Multiprocessor(32, 16, 64 * _KIB, 256, 0),
    800: Multiprocessor(64, 32, 164 * _KIB),
    860: Multiprocessor(48, 16, 100 * _KIB),
    870: Multiprocessor(48, 16, 164 * _KIB),
    890: Multiprocessor(48, 24, 100 * _KIB),
    900: Multiprocessor(64, 32, 228 * _KIB),
    1000: Multiprocessor(64, 32, 228 * _KIB),
    1010: Multiprocessor(48, 24, 228 * _KIB),
    1030: Multiprocessor(64, 32, 228 * _KIB),
    1100: Multiprocessor(48, 24, 228 * _KIB),
    1200: Multiprocessor(48, 24, 100 * _KIB),
    1210: Multiprocessor(48, 24, 100 * _KIB),
}


@dataclass(frozen=True)
class Occupancy:
    """Theoretical occupancy. `limiters` names every resource that allows no further block."""

    blocks: int
    warps: int
    fraction: float
    limiters: tuple[str, ...]
    registers_for_one_more: int | None  # None where fewer registers alone would not fit another block


def occupancy(
    cc: int, threads: int, registers: int, shared_bytes: int, *, carveout_bytes: int | None = None
) -> Occupancy | None:
    """None for an unknown architecture or an impossible launch.

    `shared_bytes` is static plus dynamic. `carveout_bytes` is the shared memory that the driver set aside for the
    launch, where known. The driver picks it large enough, so it can tie with another limit but not undercut it.
    """
    sm = _MULTIPROCESSORS.get(cc)
    if sm is None or threads <= 0 or registers <= 0 or shared_bytes < 0:
        return None
    warps = -(-threads // WARP)
    limits = {
        "registers": _blocks_by_registers(sm, warps, registers),
        "shared_memory": _blocks_by_shared(sm, shared_bytes, carveout_bytes or sm.shared_bytes),
        "block_size": min(sm.blocks, sm.warps // warps),
    }
    blocks = min(limits.values())
    if blocks == 0:
        return None
    room = min(limits["block_size"], _blocks_by_shared(sm, shared_bytes, sm.shared_bytes))
    return Occupancy(
        blocks=blocks,
        warps=blocks * warps,
        fraction=blocks * warps / sm.warps,
        limiters=tuple(name for name, limit in limits.items() if limit == blocks),
        registers_for_one_more=_most_registers(sm, warps, blocks + 1) if limits["registers"] == blocks < room else None,
    )


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def _blocks_by_registers(sm: Multiprocessor, warps: int, registers: int) -> int:
    warps_per_partition = _REGISTERS_PER_SM // sm.partitions // _round_up(registers * WARP, _REGISTER_UNIT)
    return warps_per_partition * sm.partitions // warps


def _blocks_by_shared(sm: Multiprocessor, shared_bytes: int, available: int) -> int:
    per_block = _round_up(shared_bytes + sm.shared_reserved, sm.shared_unit)
    return available // per_block if per_block else sm.blocks + 1


def _most_registers(sm: Multiprocessor, warps: int, blocks: int) -> int:
    warps_per_partition = -(-blocks * warps // sm.partitions)
    units = _REGISTERS_PER_SM // sm.partitions // warps_per_partition // _REGISTER_UNIT
    return units * _REGISTER_UNIT // WARP
