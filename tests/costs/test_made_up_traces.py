"""Cases that no capture holds, or whose right figures are known only by construction."""

import polars as pl
import pytest

from moetrace.analyses import costs
from moetrace.analyses.frames import SCHEMAS, Frames
from moetrace.parsers.schemas import conform
from moetrace.rules.cuda.stream_k import least_empty_tile_share, tile_width


def frames_of(**rows):
    common = {"pid": 1, "device": 0, "run": 0}
    tables = {name: pl.DataFrame([common | row for row in listed]) for name, listed in rows.items()}
    return Frames({name: conform(table, SCHEMAS[name]) for name, table in tables.items()})


def kernel(start_ns, duration_ns, name="other", **fields):
    return {
        "start_ns": start_ns,
        "duration_ns": duration_ns,
        "name": name,
        "short_name": name,
        "name_id": len(name),
    } | fields


def messages(frames):
    return {finding.code: finding for finding in costs.conclusions(frames).findings}


def test_every_frame_of_an_empty_capture_is_empty():
    assert {name: build(Frames({})).height for name, build in costs.FRAMES.items()} == dict.fromkeys(costs.FRAMES, 0)
    assert messages(Frames({})) == {}


def test_two_gpus_with_peer_and_staged_copies():
    def copy(start_ns, kind, device, size, call, **fields):
        return {"start_ns": start_ns, "duration_ns": 100, "kind": kind, "device": device, "bytes": size} | {
            "correlation_id": call,
            **fields,
        }

    frames = frames_of(
        kernels=[kernel(0, 800), kernel(800, 200, device=1)],
        copies=[
            copy(0, "peer", 0, 4096, 1, source_device=0, target_device=1),
            copy(200, "device_to_host", 1, 512, 2),
            copy(350, "host_to_device", 0, 512, 2),
            copy(500, "device_to_host", 0, 64, 3),  # back to the same GPU: not between GPUs
            copy(650, "host_to_device", 0, 64, 4),
            copy(9_000_000, "host_to_device", 1, 64, 5),  # the same size, but long after
        ],
    )
    assert costs.FRAMES["device_load"](frames).select("device", "load").rows() == [(0, 0.8), (1, 0.2)]
    assert costs.FRAMES["device_copies"](frames).rows() == [
        ("host", "derived", 1, 0, 1, 512, 200),
        ("peer", "logged", 0, 1, 1, 4096, 100),
    ]
    assert "GPU 0 80% and GPU 1 20%" in messages(frames)["device_load"].message


def test_only_the_synchronisations_of_a_fallback_are_stalls():
    def sync(start_ns, duration_ns):
        return {"name": "cudaStreamSynchronize", "start_ns": start_ns, "duration_ns": duration_ns}

    fallback = {"path": "sync_fallback", "gpu_ns": 200}
    frames = frames_of(
        kernels=[kernel(0, 100), kernel(150, 50), kernel(500, 100, execution_id=0), kernel(700, 100, execution_id=0)],
        executions=[fallback | {"id": 0, "start_ns": 500, "end_ns": 800}],
        decisions=[fallback | {"steady": True}],
        api_calls=[sync(10, 100), sync(160, 60), sync(300, 20), sync(750, 5000)],
    )
    assert costs.FRAMES["stalls"](frames).rows() == [
        ("sync_fallback", 1, 2, 80, 400),
        ("waiting_for_gpu", None, 2, 5100, None),
    ]


def test_idle_time_is_the_gaps_within_a_step_also_where_kernels_overlap():
    steps = [
        {"mode": "eager", "width": 1, "start_ns": 0, "end_ns": 1000, "gpu_ns": 500},
        {"mode": "replay", "width": 1, "start_ns": 5000, "end_ns": 5500, "gpu_ns": 600},
    ]
    kernels = [kernel(0, 200), kernel(700, 300), kernel(5000, 400), kernel(5100, 150), kernel(5450, 50)]
    idle = costs.FRAMES["idle_time"](frames_of(steps=steps, kernels=[*kernels, kernel(300, 100, device=1)]))
    assert idle.select("mode", "idle_ns", "idle_share").rows() == [("eager", 500, 0.5), ("replay", 50, 0.1)]


def test_a_draft_model_is_not_in_the_sweep_of_its_target():
    kinds = [(1, 2, 100), (1, 6, 1000), (4, 6, 1500)] * 3  # width, expert matrices, time
    steps = [{"step": n, "width": kind[0], "start_ns": 0, "end_ns": kind[2]} for n, kind in enumerate(kinds)]
    executions = [{"step": n, "role": "down"} for n, kind in enumerate(kinds) for _ in range(kind[1])]
    times = costs.FRAMES["step_times"](frames_of(steps=steps, executions=executions))
    assert times.select("width", "break_even_tokens", "cliff").rows() == [(1, 1.0, False), (4, 1.5, False)]


def test_the_generic_ids_helper_in_a_trace():
    helpers = [kernel(0, 300, "mm_ids_helper<(int)0>(int)"), kernel(300, 700, "mm_ids_helper<(int)16>(int)")]
    frames = frames_of(kernels=helpers, decisions=[{"path": "mmf"}])
    assert messages(frames)["generic_ids_helper"].figures == {"calls": 1, "gpu_ns": 300, "share": 0.3}


@pytest.mark.parametrize(
    ("width", "top_k", "n_experts", "share"),
    [(4, 8, 128, 0.75), (17, 8, 128, 0.0), (512, 8, 128, 1 - (128 + 31) / 512), (256, 2, 2, 0.0)],
)
def test_the_tiles_that_no_routing_can_fill(width, top_k, n_experts, share):
    assert least_empty_tile_share(width, top_k, n_experts, tile_width(width)) == share
