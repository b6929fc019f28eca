import io
import json

import numpy as np
import pytest
from runtime.stacks import inputs, needs_gpu, outputs, stack_of, tiny

from moetrace.instrumented import gpu
from moetrace.instrumented.dispatch import Dispatcher, mul_mat_id
from moetrace.instrumented.matmul import ExpertWeights
from moetrace.instrumented.stack.workload import Session, Workload
from moetrace.instrumented.telemetry import Telemetry
from moetrace.rules.errors import MoetraceError

pytestmark = needs_gpu
NO_GRAPHS = {"GGML_CUDA_DISABLE_GRAPHS": "1"}


def dequantized(weights):
    gguf = pytest.importorskip("gguf")
    rows = weights.data.get().view(np.uint8).reshape(weights.n_experts, weights.rows, -1)
    return gguf.dequantize(rows, gguf.GGMLQuantizationType[weights.type.upper()]).astype(np.float64)


def reference(stack, hidden, ids):
    """In float64. It takes the GPU's ids, since rounding may swap close experts, and checks that they are the best."""
    hidden = hidden.astype(np.float64)
    for router, banks, chosen in zip(stack.routers, stack.experts.banks, ids, strict=True):
        normed = hidden / np.sqrt((hidden**2).mean(1, keepdims=True) + 1e-6)
        logits = normed @ router.weights.get().T + router.bias.get()
        scores = np.take_along_axis(logits, chosen, 1)
        np.testing.assert_allclose(scores, -np.sort(-logits)[:, : chosen.shape[1]], atol=0.02)
        gate, up, down = (dequantized(bank)[chosen] for bank in banks)
        gated, linear = (np.einsum("tsrk,tk->tsr", bank, normed) for bank in (gate, up))
        results = np.einsum("tsrk,tsk->tsr", down, linear * gated / (1 + np.exp(-gated)))
        hidden = hidden + np.einsum("ts,tsr->tr", np.exp(scores) / np.exp(scores).sum(1, keepdims=True), results)
    return hidden


def error(result, expected):
    return ((result - expected) ** 2).sum() / (expected**2).sum()


@pytest.mark.parametrize("environment", [{}, {"GGML_CUDA_DISABLE_FUSION": "1"}], ids=["fused", "unfused"])
@pytest.mark.parametrize("width", [1, 4, 17])
def test_layers_match_a_float64_reference(width, environment):
    shape = tiny(types=("q4_K/q6_K", "f16"), n_experts=37, top_k=3)
    stack, (hidden,) = stack_of(shape, environment, skew=0.7), inputs(shape, [width])
    result = stack.step(hidden).get()
    expected = reference(stack, hidden, stack.prepare(width).ids.get())
    assert error(result - hidden, expected - hidden) < 5e-4


def test_a_graph_warms_up_replays_and_resets_with_the_results_of_eager_steps():
    widths = [4, 4, 4, 4, 1, 4, 4, 4, 24, 24, 24]
    results, modes = outputs(stack_of(tiny()), widths)
    assert "".join(mode[0] for mode in modes) == "ecrreecrecr"
    assert outputs(stack_of(tiny(), NO_GRAPHS), widths) == (results, ["eager"] * len(widths))


@pytest.mark.parametrize("types", [("q4_K/q6_K",), ("f16", "q4_K")])
@pytest.mark.parametrize("json_lines", [False, True])
def test_telemetry_changes_no_byte(types, json_lines):
    widths, log = [1, 1, 1, 2, 2, 2, 8, 8, 8, 24, 24, 24], io.StringIO()
    with_telemetry = outputs(stack_of(tiny(types=types), telemetry=Telemetry(log, json_lines=json_lines)), widths)
    assert with_telemetry == outputs(stack_of(tiny(types=types)), widths)
    assert log.getvalue().count('"graph"' if json_lines else "event=graph") == 6 * len(widths)


def test_without_telemetry_nothing_is_formatted_and_no_range_opened(monkeypatch, capsys):
    for name in ("Telemetry.__init__", "_pairs", "_pushed"):
        monkeypatch.setattr(f"moetrace.instrumented.telemetry.{name}", None)
    assert outputs(stack_of(tiny(), telemetry=None), [4] * 3)[1] == ["eager", "capture", "replay"]
    assert capsys.readouterr() == ("", "")


def test_given_ids_replace_the_routers_choice_also_in_a_replay():
    shape, saved = tiny(), io.StringIO()
    routing = np.random.default_rng(0).random((shape.layers, 6, shape.n_experts)).argsort()[..., : shape.top_k]
    (request,) = Session(stack_of(shape), Workload(widths=(2,), steps=4), routing=routing, routing_out=saved).requests()
    used = np.loadtxt(saved.getvalue().splitlines()[1:], int, delimiter=",")[:, 3].reshape(4, shape.layers, -1)
    assert request.replay == 2
    np.testing.assert_array_equal(np.hstack(used), routing[:, [0, 1, 2, 3, 4, 5, 0, 1]].reshape(shape.layers, -1))


@pytest.mark.parametrize(
    ("hidden", "ids", "message"),
    [
        (np.zeros((2, 500), np.float32), None, "hidden must be"),
        (np.zeros((2, 512)), None, "hidden must be"),
        (np.zeros((0, 512), np.float32), None, "width must be"),
        (np.zeros((2, 512), np.float32), np.zeros((2, 3, 4), int), "ids must be"),
        (np.zeros((2, 512), np.float32), np.full((2, 2, 4), 32), "32"),
        (np.zeros((2, 512), np.float32), np.full((2, 2, 4), -1), "-1"),
    ],
)
def test_a_bad_step_is_refused(hidden, ids, message):
    with pytest.raises(MoetraceError, match=message):
        stack_of(tiny()).step(hidden, ids=ids)


def test_an_input_of_nan_stays_in_bounds():
    stack = stack_of(tiny())
    stack.step(np.full((2, 512), np.nan, np.float32))
    assert (stack.prepare(2).ids.get() == np.arange(4)).all()


def test_mul_mat_id_multiplies_and_reports():
    weights, log = ExpertWeights.random("q4_K", n_experts=8, rows=64, k=512, seed=0), io.StringIO()
    dispatcher = Dispatcher(environment={}, telemetry=Telemetry(log, json_lines=True))
    (activations,), ids = inputs(tiny(), [2]), np.array([[0, 7], [7, 3]])
    result = mul_mat_id(weights, activations, ids, dispatcher=dispatcher).get()
    assert error(result, np.einsum("tsrk,tk->tsr", dequantized(weights)[ids], activations)) < 5e-4
    last_event = json.loads(log.getvalue().splitlines()[-1])
    assert last_event.items() >= {"variant": "grouped", "id": 0, "rows": 64, "k": 512, "failed": "none"}.items()


@pytest.mark.parametrize("on_gpu", [False, True])
def test_mul_mat_id_refuses_an_expert_out_of_range(on_gpu):
    weights, ids = ExpertWeights.random("q4_K", n_experts=8, rows=64, k=512, seed=0), np.array([[0, 8]], np.int32)
    with pytest.raises(MoetraceError, match="expert"):
        mul_mat_id(weights, inputs(tiny(), [1])[0], gpu.cupy().asarray(ids) if on_gpu else ids)
