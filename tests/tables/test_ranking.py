"""Every summary of `nsys stats` ranks kernel families and copies. The sample is six reports on one real trace."""

import csv
import io
import json
import re
from pathlib import Path

import pytest

import moetrace
from moetrace.parsers.text import read_text

_SECTIONS = read_text(Path(__file__).with_name("data") / "cpu-experts-stats.txt.xz").split(" ** ")[1:]
REPORTS = {re.search(r"\((\w+)\):", section)[1]: section for section in _SECTIONS}
UPLOAD_NS, UPLOAD_BYTES = 2_233_773_687, 10_425_804_000


def as_rows(report):
    header, _, *rows = (re.split(r"\s{2,}", line.strip()) for line in report.splitlines()[2:] if line)
    return header, rows


def as_csv(report, **options):
    header, rows = as_rows(report)
    csv.writer(saved := io.StringIO(), **options).writerows([header, *rows])
    return saved.getvalue()


def as_json(report):
    header, rows = as_rows(report)
    typed = ([json.loads(cell) if cell[0].isdigit() else cell for cell in row] for row in rows)
    return json.dumps([dict(zip(header, row, strict=True)) for row in typed])


FORMATS = {
    "column": str,
    "csv": as_csv,
    "tsv": lambda report: as_csv(report, delimiter="\t"),
    "json": as_json,
    "journald": lambda report: re.sub(r"(?m)^", "Jul 15 10:00:00 gpu llama-server[42]: ", report.strip()),
}


@pytest.fixture
def explained(tmp_path):
    def explain(*texts):
        files = [tmp_path / f"{number}.txt" for number in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_text(text)
        return moetrace.explain(moetrace.load(*files))

    return explain


def figures(explanation, code):
    return next(finding.figures for finding in explanation.findings if finding.code == code)


@pytest.mark.parametrize("form", FORMATS)
def test_the_mixed_report_gives_the_ranking_of_the_separate_ones(form, explained):
    mixed = explained(FORMATS[form](REPORTS["cuda_gpu_sum"]))
    ranking = figures(mixed, "gpu_ranking")
    assert list(ranking)[:3] == ["uploads_ns", "mmq_matmuls_ns", "matrix_vector_matmuls_ns"]
    assert ranking["uploads_ns"] == UPLOAD_NS
    separate = explained(*(FORMATS[form](REPORTS[name]) for name in ("cuda_gpu_kern_sum", "cuda_gpu_mem_time_sum")))
    assert ranking == figures(separate, "gpu_ranking")
    assert "partial_table" not in [notice.code for notice in mixed.warnings]


@pytest.mark.parametrize("form", FORMATS)
def test_the_memory_reports_give_the_upload_rate(form, explained):
    found = explained(*(FORMATS[form](REPORTS[f"cuda_gpu_mem_{what}_sum"]) for what in ("time", "size")))
    rate = UPLOAD_BYTES / UPLOAD_NS * 1e9
    assert figures(found, "copies") == {"upload_ns": UPLOAD_NS, "upload_bytes": UPLOAD_BYTES, "upload_bytes_s": rate}


@pytest.mark.parametrize("together", [True, False])
def test_what_several_reports_list_counts_once(together, explained):
    every = explained("".join(REPORTS.values())) if together else explained(*REPORTS.values())
    assert figures(every, "gpu_ranking") == figures(explained(REPORTS["cuda_api_gpu_sum"]), "gpu_ranking")
    assert every.warnings == ()


def test_rows_pasted_without_their_header(explained):
    found = explained("\n".join(REPORTS["cuda_gpu_sum"].splitlines()[4:8]))
    assert list(figures(found, "gpu_ranking"))[:3] == ["uploads_ns", "mmq_matmuls_ns", "quantizing_ns"]
    assert "partial_table" in [notice.code for notice in found.warnings]


def test_a_collectors_prefix_changes_no_advice(explained):
    report = REPORTS["cuda_gpu_kern_sum"]
    assert explained(FORMATS["journald"](report)).verdicts == explained(report).verdicts
