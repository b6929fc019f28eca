"""NVRTC compiles every kernel without a GPU."""

from dataclasses import replace

import pytest
from matmul.cases import H100, SMALL_GPU, WAYS, even_node, plan_on, ragged_node

from moetrace.instrumented import gpu
from moetrace.instrumented.bench.yardsticks import READ_SOURCE
from moetrace.instrumented.matmul import random_blocks
from moetrace.instrumented.matmul.launches import CUDA_FOLDER
from moetrace.instrumented.matmul.schedule import schedule_of
from moetrace.rules.errors import MoetraceError

pytest.importorskip("cupy_backends")
pytestmark = pytest.mark.slow


def sources(name, device, make_node):
    """The ways take the types in turn."""
    way = WAYS[name]
    node = make_node(way.types[list(WAYS).index(name) % len(way.types)], way.widths[-1], way.fused)
    return {launch.source for launch in schedule_of(plan_on(device, node, way.options), device).launches}


def assert_compiles(source, cc):
    cubin = gpu.compile_kernel(source, cc)
    assert cubin.startswith(b"\x7fELF")
    assert source.name.encode() in cubin


@pytest.mark.parametrize("way", WAYS)
def test_every_way_compiles_for_the_oldest_gpus(way):
    for source in sources(way, SMALL_GPU, ragged_node):
        assert_compiles(source, gpu.MINIMUM_CC)


@pytest.mark.parametrize("cc", [900, 1200])
def test_every_file_compiles_for_newer_gpus(cc):
    by_file = {
        source.file: source for way in reversed(WAYS) for source in sources(way, replace(H100, cc=cc), even_node)
    }
    fallback = plan_on(H100, even_node("q4_K", 4), WAYS["sync_fallback"].options)
    others = (READ_SOURCE, random_blocks.SOURCE, *(launch.source for launch in schedule_of(fallback, H100).launches))
    by_file |= {source.file: source for source in others}
    left_out = {file.stem for file in set(CUDA_FOLDER.glob("*.cu")) - set(by_file)}
    assert left_out == (set() if cc == gpu.HOPPER_CC else {"wgmma", "quantize_bin"})
    for source in by_file.values():
        assert_compiles(source, cc)


@pytest.mark.parametrize(
    ("way", "macro", "message"),
    [
        ("single", "SLICE_BYTES", "the size of this type's block"),
        ("single", "LINE_PITCH", "line_pitch in layout.py"),
        ("single", "PROBLEM_BYTES", "Problem in launches.py"),
        ("mmq_plain", "SHARED_BYTES", "TileShape.shared_bytes"),
        ("mmq_wgmma", "SHARED_BYTES", "PipelineShape.shared_bytes"),
    ],
)
def test_a_size_on_which_python_and_cuda_disagree_does_not_compile(way, macro, message):
    schedule = schedule_of(plan_on(H100, even_node("q4_K", 1), WAYS[way].options), H100)
    source = schedule.launches[schedule.main].source
    defines = tuple((name, value + 16 if name == macro else value) for name, value in source.defines)
    with pytest.raises(MoetraceError, match=message):
        gpu.compile_kernel(replace(source, defines=defines), H100.cc)


def test_an_edited_header_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    source = gpu.KernelSource(tmp_path / "fill.cu", "fill")
    source.file.write_text('#include "value.cuh"\nextern "C" __global__ void fill(int* out) { *out = VALUE; }')
    (tmp_path / "value.cuh").write_text("constexpr int VALUE = 1;")
    assert gpu.compile_kernel(source, 900) == gpu.compile_kernel(source, 900)
    assert len(list(tmp_path.rglob("*.cubin"))) == 1
    (tmp_path / "value.cuh").write_text("")
    with pytest.raises(MoetraceError, match=r'"VALUE" is undefined'):
        gpu.compile_kernel(source, 900)
