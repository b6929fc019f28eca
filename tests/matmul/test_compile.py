"""NVRTC compiles every kernel without a GPU."""

from dataclasses import replace
from math import prod

import pytest
from matmul.cases import CARDS, H100, SMALL_GPU, WAYS, even_node, plan_on, ragged_node
from matmul.cubins import resources

from moetrace.instrumented import gpu
from moetrace.instrumented.bench.cells import SHAPES, make_cell
from moetrace.instrumented.bench.yardsticks import READ_SOURCE
from moetrace.instrumented.matmul import TYPES, Options, random_blocks
from moetrace.instrumented.matmul.launches import CUDA_FOLDER
from moetrace.instrumented.matmul.schedule import schedule_of
from moetrace.rules.cuda.occupancy import occupancy
from moetrace.rules.errors import MoetraceError

pytest.importorskip("cupy_backends")
pytestmark = pytest.mark.slow
OLDEST = replace(SMALL_GPU, cc=gpu.MINIMUM_CC)


def launches(node, options, device):
    return schedule_of(plan_on(device, node, options), device).launches


def launches_of_way(name, device, make_node):
    """The ways take the types in turn."""
    way = WAYS[name]
    node = make_node(way.types[list(WAYS).index(name) % len(way.types)], way.widths[-1], way.fused)
    return launches(node, way.options, device)


def assert_fits(launch, device):
    """By the registers and the static shared memory that the compiler gave the kernel."""
    registers, static_bytes = resources(gpu.compile_kernel(launch.source, device.cc), launch.source.name)
    shared_bytes = static_bytes + launch.shared_bytes
    assert shared_bytes <= device.shared_bytes, launch
    assert occupancy(device.cc, prod(launch.block), registers, shared_bytes), launch


@pytest.mark.parametrize("device", [OLDEST, *CARDS.values()], ids=["8.0", *CARDS])
@pytest.mark.parametrize("way", WAYS)
def test_every_way_compiles_and_fits(way, device):
    for launch in launches_of_way(way, device, ragged_node):
        assert_fits(launch, device)


@pytest.mark.parametrize("device", [H100, *CARDS.values()], ids=["9.0", *CARDS])
@pytest.mark.parametrize("type_name", TYPES)
def test_every_type_compiles_and_fits_at_a_models_sizes(type_name, device):
    shapes = list(SHAPES)
    for turn, width in enumerate((1, 8, 512), TYPES.index(type_name)):
        node = make_cell(shapes[turn % len(shapes)], type_name, width).node
        for launch in launches(node, Options(policy="tuned"), device):
            assert_fits(launch, device)


@pytest.mark.parametrize("device", [H100, *CARDS.values()], ids=["9.0", *CARDS])
def test_every_file_compiles(device):
    found = [launch for way in reversed(WAYS) for launch in launches_of_way(way, device, ragged_node)]
    found += launches(even_node("q4_K", 4), WAYS["sync_fallback"].options, device)
    by_file = {source.file: source for source in (READ_SOURCE, random_blocks.SOURCE, *(one.source for one in found))}
    left_out = {file.stem for file in set(CUDA_FOLDER.glob("*.cu")) - set(by_file)}
    assert left_out == (set() if device is H100 else {"wgmma", "quantize_bin"})
    for source in by_file.values():
        assert source.name.encode() in gpu.compile_kernel(source, device.cc)


@pytest.mark.parametrize(
    ("type_name", "k", "columns"),
    [("q4_K", 4096, 192), ("mxfp4", 2880, 192), ("q8_0", 2880, 128), ("q6_K", 768, 48), ("iq4_xs", 768, 48)],
)
def test_wgmmas_products_overlap_in_the_largest_kernels(type_name, k, columns, tmp_path, monkeypatch):
    """Where they cannot, the kernel is right but a third slower, and ptxas only says so in its log."""
    nvrtc, logs = gpu._nvrtc(), []
    get_cubin = nvrtc.getCUBIN
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(nvrtc, "getCUBIN", lambda done: logs.append(nvrtc.getProgramLog(done)) or get_cubin(done))
    nodes = (make_cell(f"{k}x3072x8x2", type_name, width).node for width in range(64, 1024, 8))
    sources = (launches(node, Options(policy="tuned"), H100)[-1].source for node in nodes)
    gpu.compile_kernel(next(source for source in sources if ("COLUMNS", columns) in source.defines), H100.cc)
    assert ["serialized" in log for log in logs] == [False]


def test_a_kernels_resources_are_read_from_its_cubin(tmp_path):
    source = gpu.KernelSource(tmp_path / "turn.cu", "turn")
    body = "__shared__ int own[999]; own[threadIdx.x] = *out; __syncthreads(); *out = own[998 - threadIdx.x];"
    source.file.write_text(f'extern "C" __global__ void turn(int* out) {{ {body} }}')
    for device in (H100, *CARDS.values()):
        registers, static_bytes = resources(gpu.compile_kernel(source, device.cc), "turn")
        assert 4 <= registers <= 16
        assert static_bytes == 3996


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
