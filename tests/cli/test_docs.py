"""Every link in the manual, and every page that the code names, leads somewhere."""
import re

import pytest

from harness import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose(page), re.M)]


def links(page):
    return re.findall(r'(?:\]\(|src=")(?!\w+:)([^)"]+)', prose(page))


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchors(target).count(anchor) == 1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(PAGES[0]))


def test_the_pages_that_the_code_names_exist():
    named = {(str(path.relative_to(ROOT)), page.decode())
             for directory in ("conf", "include", "src", "tests", "tools")
             for path in (ROOT / directory).rglob("*") if path.is_file()
             for page in re.findall(rb"docs/[\w-]+\.md", path.read_bytes())}
    assert named
    assert [(path, page) for path, page in named if not (ROOT / page).exists()] == []
