import ast
import re
from pathlib import Path

import pytest

import dpsynth_jax

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_examples_use_real_names(page):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\(([\w/-]+\.md)", text):
        assert (page.parent / target).exists()
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        ast.parse(example)
        assert all(hasattr(dpsynth_jax, name) for name in re.findall(r"\bdp\.(\w+)", example))
