import importlib
import re
from pathlib import Path

import pytest

from benchmarks.__main__ import SUITES

DOCS = "".join(page.read_text("utf-8") for page in Path(__file__).parents[1].glob("docs/*.md"))


@pytest.mark.parametrize("suite", SUITES)
def test_a_suite_loads_and_its_figures_stand_once(suite):
    assert callable(importlib.import_module(f"benchmarks.suites.{suite}").run)
    assert len(re.findall(f"<!-- {suite} -->\n\\| ", DOCS)) == 1
