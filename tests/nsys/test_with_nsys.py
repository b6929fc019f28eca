"""Against the real nsys, which needs no GPU to export or to report."""

import lzma
import os
import subprocess
import sys

import polars as pl
import pytest

import moetrace
from moetrace.parsers.nsys.program import find_nsys

LINE = "[dflash-mmid] event=mmvq type=q4_K width=4 pairs=32 variant=moe reason=flag_off"


@pytest.fixture(scope="module")
def nsys():
    return find_nsys() or pytest.skip("nsys is not installed")


@pytest.fixture(scope="module")
def report(nsys, tmp_path_factory):
    """A real report of a program that writes one line, and a byte that is not UTF-8, inside a range."""
    path = tmp_path_factory.mktemp("report") / "run.nsys-rep"
    program = f"import nvtx, os\nwith nvtx.annotate('work', domain='mine'): os.write(2, b'\\xff\\n{LINE}\\n')"
    command = [
        nsys,
        "profile",
        "-t",
        "nvtx",
        "-s",
        "none",
        "--cpuctxsw=none",
        "-o",
        path,
        sys.executable,
        "-c",
        program,
    ]
    subprocess.run(command, env=os.environ | {"DFLASH_MMID_GROUPED": "on"}, capture_output=True, check=False)
    return path if path.exists() else pytest.skip("nsys cannot write a report here; it needs libdw1")


def stats(nsys, name, path):
    command = [nsys, "stats", "-q", "-r", name, "-f", "csv", path]
    return pl.read_csv(subprocess.run(command, capture_output=True, check=True).stdout.strip())


@pytest.mark.parametrize("name", ["grouped-on", "graph-level-trace", "upstream-q4km"])
@pytest.mark.slow
def test_kernel_totals(nsys, database, name):
    path = database(name)
    ours = moetrace.load(path).kernels.group_by("name").agg(pl.sum("duration_ns"), pl.len())
    assert sorted(ours.rows()) == sorted(
        stats(nsys, "cuda_gpu_kern_sum", path).select("Name", "Total Time (ns)", "Instances").rows()
    )


def assert_range_totals(nsys, path):
    theirs = stats(nsys, "nvtx_kern_sum", path).filter(pl.col("NVTX Range") != "")
    theirs = theirs.group_by("NVTX Range").agg(pl.sum("Total Time (ns)", "Kern Inst"))
    label = pl.concat_str(pl.col("domain").fill_null(""), pl.lit(":"), "name")
    ours = moetrace.load(path).ranges.filter(pl.col("kernels") > 0).group_by(label).agg(pl.sum("gpu_ns", "kernels"))
    assert ours.height
    assert sorted(ours.rows()) == sorted(theirs.rows())


def test_totals_per_range(nsys, database):
    assert_range_totals(nsys, database("grouped-off-nvtx"))


def test_totals_per_nested_range_of_another_program(nsys, shared, tmp_path):
    (tmp_path / "t.sqlite").write_bytes(lzma.decompress((shared / "cases/nsys/2024.6-tensorrt.sqlite.xz").read_bytes()))
    assert_range_totals(nsys, tmp_path / "t.sqlite")


def test_a_report_is_exported_once_until_it_changes(nsys, report, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    capture = moetrace.load(report, nsys=nsys)
    assert capture.ranges.select("domain", "name").rows() == [("mine", "work")]
    assert '"on"' in moetrace.explain(capture)["grouped"].blockers[0].advice
    assert list(report.parent.iterdir()) == [report]
    assert moetrace.load(report, nsys="false").events.height == 1
    report.touch()
    with pytest.raises(moetrace.InputError, match="could not export"):
        moetrace.load(report, nsys="false")


def test_a_real_parquet_export(nsys, report, tmp_path):
    subprocess.run(
        [nsys, "export", "-t", "parquetdir", "-o", tmp_path / "run", report], capture_output=True, check=True
    )
    capture = moetrace.load(next(tmp_path.iterdir()))
    assert capture.ranges["name"].to_list() == ["work"]
    assert capture.events["reason"].to_list() == ["flag_off"]


def test_a_cut_report(cli, nsys, report, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "cut").write_bytes(report.read_bytes()[:2000])
    result = cli("explain", tmp_path / "cut", "--nsys", nsys)
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert "cut: nsys could not export it" in result.err
