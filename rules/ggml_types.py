"""ggml's tensor types: the id in kernel names, the name in logs, and the size of a block."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GgmlType:
    id: int
    name: str
    block_size: int
    block_bytes: int

    def matrix_bytes(self, rows: int, k: int) -> int:
        return rows * k // self.block_size * self.block_bytes


_TYPES = (
    GgmlType(0, "f32", 1, 4),
    GgmlType(1, "f16", 1, 2),
    GgmlType(2, "q4_0", 32, 18),
    GgmlType(3, "q4_1", 32, 20),
    GgmlType(6, "q5_0", 32, 22),
    GgmlType(7, "q5_1", 32, 24),
    GgmlType(8, "q8_0", 32, 34),
    GgmlType(9, "q8_1", 32, 36),
    GgmlType(10, "q2_K", 256, 84),
    GgmlType(11, "q3_K", 256, 110),
    GgmlType(12, "q4_K", 256, 144),
    GgmlType(13, "q5_K", 256, 176),
    GgmlType(14, "q6_K", 256, 210),
    GgmlType(15, "q8_K", 256, 292),
    GgmlType(16, "iq2_xxs", 256, 66),
    GgmlType(17, "iq2_xs", 256, 74),
    GgmlType(18, "iq3_xxs", 256, 98),
    GgmlType(19, "iq1_s", 256, 50),
    GgmlType(20, "iq4_nl", 32, 18),
    GgmlType(21, "iq3_s", 256, 110),
    GgmlType(22, "iq2_s", 256, 82),
    GgmlType(23, "iq4_xs", 256, 136),
    GgmlType(29, "iq1_m", 256, 56),
    GgmlType(30, "bf16", 1, 2),
    GgmlType(34, "tq1_0", 256, 54),
    GgmlType(35, "tq2_0", 256, 66),
    GgmlType(39, "mxfp4", 32, 17),
    GgmlType(40, "nvfp4", 64, 36),
    GgmlType(41, "q1_0", 128, 18),
    GgmlType(42, "q2_0", 64, 18),
    GgmlType(42, "tq3_0", 32, 14),
    GgmlType(100, "q4_0_rocmfp4", 32, 18),
    GgmlType(101, "q4_0_rocmfp4_fast", 32, 17),
    GgmlType(102, "q6_0_rocmfpx", 32, 26),
    GgmlType(103, "q8_0_rocmfpx", 32, 33),
    GgmlType(104, "q3_0_rocmfpx", 32, 14),
    GgmlType(107, "q2_0_rocmfp2", 32, 10),
)

TYPES = {ggml_type.name: ggml_type for ggml_type in _TYPES}
FLOAT_TYPES = frozenset({"f32", "f16", "bf16"})

# The producers gave id 42 to different types.
_ID_42 = {"upstream": "q2_0", "lucebox": "tq3_0"}
_NAME_BY_ID = {ggml_type.id: ggml_type.name for ggml_type in _TYPES if ggml_type.id != 42}
# Types that only name a kernel here: upstream's latest, and ik_llama.cpp's own.
_NAME_BY_ID |= {43: "f8_e4m3", 133: "q6_0", 134: "iq1_bn", 135: "iq2_bn", 144: "iq4_ks", 145: "iq2_ks", 146: "iq4_kss"}
_NAME_BY_ID |= {152: "iq5_ks", 153: "iq2_kt", 154: "iq3_kt", 155: "iq4_kt", 156: "iq3_ks", 157: "iq2_kl", 158: "iq1_kt"}
_NAME_BY_ID |= {219: "iq1_s_r4", 229: "iq1_m_r4", 344: "iq4_ks_r4", 352: "iq5_ks_r4"}
_NAME_BY_ID |= {135 + bits: f"iq{bits}_k" for bits in range(2, 7)} | {
    335 + bits: f"iq{bits}_k_r4" for bits in range(2, 6)
}


def is_quantized(type_name: str) -> bool:
    """True for unknown names too: forks add quantized types, not float ones."""
    return type_name not in FLOAT_TYPES


def type_name(type_id: int, producer: str | None = None) -> str:
    """The name of a type id, or `type_<id>` where the id is not known."""
    known = _ID_42.get(producer or "") if type_id == 42 else _NAME_BY_ID.get(type_id)
    return known or f"type_{type_id}"
