import re
import subprocess
import sys
from pathlib import Path

import pytest

import labgi
from labgi.cli.main import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def headings(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)
    assert len(names) > 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8"))
    places = [(page.parent / name if name else page, heading) for name, heading in links]
    assert [path for path, _ in places if not path.exists()] == []
    assert [
        (path.name, heading) for path, heading in places if heading and heading not in headings(path)
    ] == []


def test_the_index_lists_every_page_and_the_manual_every_command():
    index = (ROOT / "docs" / "index.md").read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"({page.name})" not in index] == ["index.md"]
    commands = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    assert [name for name in COMMANDS if f"`labgi {name}`" not in commands] == []


def test_every_public_name_loads_and_is_in_the_manual():
    manual = (ROOT / "docs" / "python-api.md").read_text(encoding="utf-8")
    assert [name for name in labgi.__all__ if getattr(labgi, name).__name__ not in manual] == []


def test_the_help_loads_neither_torch_nor_qt():
    code = "import sys, labgi.cli.main; print({'torch', 'PyQt6', 'numpy'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"
    )
