import pytest

from moetrace.rules.flags import read_flags
from moetrace.rules.offload import offload_width, pins_host_experts, repack_stops_offload
from moetrace.rules.placement import expert_blocks, host_tensors, usual_tensors

LLAMA, IK = "llama.cpp", "ik_llama.cpp"


def options(text):
    return read_flags(text.split()).options


@pytest.mark.parametrize(
    ("text", "producer", "build", "blocks"),
    [
        ("-ncmoe 3", LLAMA, 10547, (1, 2)),
        ("-ncmoe 3", IK, 4840, (6, 7, 8)),
        ("-ncmoe 3 -ngl 99", IK, 4500, (1, 2)),
        ("-ncmoe 99", LLAMA, None, tuple(range(1, 9))),
        ("-ncmoe 0", LLAMA, None, ()),
        ("-ngl 6", LLAMA, 10547, (1, 2, 3)),
        ("-ngl 6", LLAMA, 7000, (1, 2)),
        ("", LLAMA, 6000, tuple(range(1, 9))),
        (r"-ot blk\.[1-6]\.=CUDA0 -cmoe", LLAMA, None, (7, 8)),
        (r"-cmoe -ot blk\.[1-6]\.=CUDA0", LLAMA, None, tuple(range(1, 9))),
        (r"-cmoe -ot blk\.[1-6]\.=CUDA0", IK, None, (7, 8)),
        ("-ot EXPS=CPU", LLAMA, None, ()),
    ],
)
def test_blocks_with_host_experts(text, producer, build, blocks):
    assert expert_blocks(host_tensors(usual_tensors(9, dense_layers=1), options(text), 9, producer, build)) == blocks


def test_offload_widths():
    assert offload_width(options(""), LLAMA) == 32
    assert offload_width(options("GGML_OP_OFFLOAD_MIN_BATCH=200"), LLAMA) == 200
    assert offload_width(options(""), IK, None, 128, 8) == 512
    assert offload_width(options("-cuda offload-batch-size=8"), IK, 4840, 256, 8) == 256
    assert offload_width(options(""), IK) is None


def test_pinning_and_repacking():
    assert [pins_host_experts(options(text), LLAMA, 10547) for text in ("", "--no-mmap", "--mlock")] == [0, 1, 1]
    assert pins_host_experts(options(""), IK, 4840)
    assert [repack_stops_offload(options("-rtr"), IK, name) for name in ("q4_K", "iq4_k")] == [True, False]
