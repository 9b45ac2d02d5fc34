"""Small, hard inputs, written after public reports and upstream source. Their right values are model-labelled."""

import json
from pathlib import Path

import pytest

CASES = Path(__file__).parents[1] / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())


@pytest.mark.parametrize("case", EXPECTED, ids=lambda case: case["file"])
async def test_a_case_gets_its_right_verdict(history, case):
    await history.import_file(CASES / case["file"], case["cluster"])
    assert (await history.one(case["sql"]))[0] in case["right"], case["story"]
