import re

import pytest

from harness import ROOT, galop
from tables import PAGES, PLOT, refreshed, rows_of


def test_every_built_in_function_is_documented():
    documented = set(re.findall(r"`(\w+)[`(]", (ROOT / "docs/builtins.md").read_text()))
    assert set(galop("inspect", "builtin").stdout.split()) <= documented


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_tables_show_the_committed_rows(path):
    page = path.read_text()
    assert "<!-- end -->" in page
    assert refreshed(page) == page


def test_the_plots_can_be_drawn_from_the_committed_rows(tmp_path):
    pytest.importorskip("matplotlib")
    import plots

    shown = PLOT.findall(PAGES[0].read_text())
    assert shown
    for host, name in shown:
        assert plots.draw(rows_of(host), name, tmp_path / "plot.svg")
        assert f">{name}, " in (tmp_path / "plot.svg").read_text()


def test_every_link_within_the_docs_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), flags=re.MULTILINE)
                anchors = [
                    re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
                ]
                assert anchor in anchors, f"{page.name}: {path}#{anchor}"


def test_the_docs_name_only_functions_and_constants_that_exist():
    headers = "".join(path.read_text() for path in (ROOT / "include/galop").glob("*.h"))
    known = set(re.findall(r"\w+", headers))
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        named = re.findall(r"\b(galop_\w+|GALOP_(?:ERR|MODE|MAX)_\w+)", page.read_text())
        assert set(named) <= known, page.name
