import json
import re

import pytest

from moetrace.parsers.tables import parse

KERNEL = "void mul_mat_q<(ggml_type)12, (int)64, (bool)0>(const char *, int)"
CSV = f"""\
Processing [r.sqlite] with [cuda_gpu_kern_sum.py]...
Time (%),Total Time (ns),Instances,Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns),Name
80.0,4800000,1200,4000.0,3900.0,3000,9000,250.5,"{KERNEL}"
"""
HEADER = " Time (%)  Total Time (ns)  Instances  Avg (ns)  Med (ns)  Min (ns)  Max (ns)  StdDev (ns)  Name\n"
ROW = f"     80.0        4,800,000      1,200   4,000.0   3,900.0     3,000     9,000        250.5  {KERNEL}\n"

FORMS = {
    "csv": CSV,
    "columns": HEADER + " --------  ------\n" + ROW,
    "headerless": ROW,
    "json": json.dumps([{"Time (%)": 80.0, "Total Time (ns)": 4800000, "Instances": 1200, "Name": KERNEL}], indent=2),
    "after its range": CSV.replace('"void', '"ffn/moe up-1/void'),
    "tabs": re.sub("  +", "\t", HEADER.lstrip() + ROW.lstrip()),
    "spaces collapsed by a browser": re.sub(" +", " ", HEADER + ROW),
    "german": HEADER + ROW.removesuffix(KERNEL + "\n").translate(str.maketrans(",.", ".,")) + KERNEL,
    "prefixed": "".join(f"2026-07-20T10:00:01Z {line}" for line in (HEADER, ROW)),
    "microseconds": f'Time (%),Total Time (us),Instances,Avg (us),Name\n80.0,4800.000,1200,4.000,"{KERNEL}"',
    "2021": "Time(%)  Total Time (ns)  Instances  Average  Minimum  Maximum  Name\n"
    f"   80.0  4,800,000  1,200  4,000.0  3,000  9,000  {KERNEL}",
    "with launch shapes": HEADER.replace("Name", "GridXYZ  BlockXYZ  Name")
    + ROW.replace("void", "132  1  1  32  8  1  void"),
    "boxed": "| Time (%) | Total Time (ns) | Instances | Name |\n+---+\n"
    f"| 80.0 | 4,800,000 | 1,200 | {KERNEL} |\n+---+",
    "semicolons": f"Time (%);Total Time (ns);Instances;Name\n80,0;4.800.000;1.200;{KERNEL}",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_row(form):
    found = parse(FORMS[form], "f")
    assert found["kernel_summary"].select("name", "share", "total_ns", "calls").rows() == [(KERNEL, 0.8, 4800000, 1200)]
    assert found["tables"]["unread_rows"].sum() == 0


def test_other_reports_of_the_same_run_are_left_out():
    numbers = ROW.removesuffix(KERNEL + "\n")
    calls = HEADER.replace("Instances", "Num Calls")
    text = "".join(
        [
            HEADER.replace("Name", "Style  Range") + numbers + "PushPop  :step(1)\n\n",
            calls + numbers + "pthread_cond_wait\n\n",
            calls + numbers + "cudaLaunchKernel\n\n",
            HEADER + ROW + "\n",
            HEADER.replace("Instances", "Count").replace("Name", "Operation") + numbers + "[CUDA memset]\n",
        ]
    )
    found = parse(text, "f")
    assert found["api_summary"]["name"].to_list() == ["cudaLaunchKernel"]
    assert found["kernel_summary"]["name"].to_list() == [KERNEL]


@pytest.mark.parametrize(
    ("file", "kernels", "calls"),
    [
        ("public/ik-nsys-stats-headerless.txt", 13, 6),
        ("public/a3b-mtp-cuda-api-sum.csv", 0, 11),
        ("public/t4-graph-hidden-cuda-gpu-kern-sum.csv", 21, 0),
        ("nsys/2026.1.3-moe-kern-sum-preamble.csv", 26, 0),
        ("nsys/llama-cpp-kern-sum-column.txt", 11, 0),
        ("nsys/2023-cuda-gpu-trace.csv", 1, 0),
    ],
)
def test_public_summaries_have_their_rows(shared, file, kernels, calls):
    found = parse((shared / "cases" / file).read_text(), file)
    assert (len(found.get("kernel_summary", ())), len(found.get("api_summary", ()))) == (kernels, calls)


@pytest.mark.parametrize(
    ("mangled", "name"),
    [
        ("_Z9mul_mat_qIL9ggml_type12ELi128ELb0EEvPKc", "mul_mat_q<12, 128, 0>"),
        ("_Z13quantize_q8_1PKf", "quantize_q8_1"),
    ],
)
def test_mangled_names(mangled, name):
    assert parse(CSV.replace(KERNEL, mangled), "f")["kernel_summary"]["name"].to_list() == [name]
