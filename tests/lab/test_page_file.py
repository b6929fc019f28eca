import pytest


@pytest.mark.parametrize(("command", "inputs"), [("explain", 1), ("compare", 2)])
def test_a_page_never_replaces_another_file(cli, capture_folder, tmp_path, command, inputs):
    (tmp_path / "stderr.log").write_text("mine")
    result = cli(command, "--html", tmp_path / "stderr.log", *[capture_folder("mixed-types")] * inputs)
    assert (result.status, (tmp_path / "stderr.log").read_text()) == (2, "mine")
