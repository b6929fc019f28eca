import json

import pytest

from moetrace.parsers import link
from moetrace.rules.errors import InputError

RESULT = {"moetrace_link": 1, "device": "H100", "bytes": 2**30, "pageable_bytes_s": 3.7e9, "pinned_bytes_s": 35e9}


def test_rates_are_read():
    assert link.parse(json.dumps(RESULT, indent=2), "l.json")["links"].rows() == [("l.json", "H100", 3.7e9, 35e9)]
    assert link.parse(f"```json\n{json.dumps(RESULT)}\n```", "l.json")["links"]["pinned_bytes_s"][0] == 35e9
    assert link.parse('{"model_type": "x"}', "other.json") == {}


@pytest.mark.parametrize("change", [{"moetrace_link": 2}, {"pinned_bytes_s": 0}, {"pageable_bytes_s": "fast"}])
def test_other_values_are_refused(change):
    with pytest.raises(InputError, match="bench --link"):
        link.parse(json.dumps(RESULT | change), "l.json")
