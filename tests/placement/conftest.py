import pytest

import moetrace


@pytest.fixture
def explain_text(tmp_path):
    def explain(text, **options):
        (tmp_path / "server.log").write_text(text)
        return moetrace.explain(moetrace.load(tmp_path / "server.log", **options))

    return explain
