"""The manual's Python examples run, unless their first line says what they need."""

import pkgutil
import re
import subprocess
import sys

import pytest

from benchmarks import chart
from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path):
    for example in examples(page):
        compile(example, page.name, "exec")
    script = tmp_path / "page.py"
    runnable = [example for example in examples(page) if not example.startswith("# Needs ")]
    script.write_text("\n".join(runnable), "utf-8")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!\w+:|#)([^)#\s]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_what_the_manual_leaves_to_help_has_a_whole_docstring():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    for name in set(re.findall(r'`help\("?(mcpkit[\w.]*)', text)):
        assert "\n\n" in pkgutil.resolve_name(name).__doc__, name


def test_readme_leads_to_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_chart_shows_the_figures_of_its_page():
    assert chart.CHART.read_text("utf-8") == chart.draw()
