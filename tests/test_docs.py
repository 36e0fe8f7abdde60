"""The manual and the notebooks. `pytest -m manual` runs them, which takes minutes."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import dpsynth_jax

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
NOTEBOOK_IMPORTS = {"dpsynth_jax", "jax", "matplotlib", "numpy", "pandas", *sys.stdlib_module_names}


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def examples(page):
    """A page's Python blocks as one script, in which each line keeps its number."""
    parts = re.split(r"(?<=```python\n)(.*?)(?=```)", page.read_text("utf-8"), flags=re.DOTALL)
    return "".join(part if i % 2 else "\n" * part.count("\n") for i, part in enumerate(parts))


@each(PAGES)
def test_links_resolve_and_examples_use_real_names(path):
    for target in re.findall(r"\]\(([\w./-]+\.(?:md|png|svg|ipynb))", path.read_text("utf-8")):
        assert (path.parent / target).exists()
    script = examples(path)
    ast.parse(script)
    assert set(re.findall(r"\bdp\.(\w+)", script)) <= set(dpsynth_jax.__all__)


@each(NOTEBOOKS)
def test_a_notebook_is_plain_python_without_outputs(path):
    cells = [c for c in json.loads(path.read_text("utf-8"))["cells"] if c["cell_type"] == "code"]
    assert not any(cell["outputs"] or cell["execution_count"] for cell in cells)
    script = "\n".join("".join(cell["source"]) for cell in cells)
    ast.parse(script)
    assert set(re.findall(r"^\s*(?:from|import) (\w+)", script, re.MULTILINE)) <= NOTEBOOK_IMPORTS


@pytest.mark.manual
@each([page for page in PAGES if examples(page).strip()])
def test_the_examples_of_a_page_run_in_order(path, tmp_path):
    (tmp_path / "page.py").write_text(examples(path), "utf-8")
    environment = os.environ | {"MPLBACKEND": "agg"}
    subprocess.run([sys.executable, "page.py"], cwd=tmp_path, env=environment, check=True)


@pytest.mark.manual
@each(NOTEBOOKS)
def test_a_notebook_runs(path, tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=None)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
