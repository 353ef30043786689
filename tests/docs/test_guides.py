"""Every config and command of the tutorial and the guides works, and prints what the page shows."""

import pytest

from tests.docs.pages import DOCS, follow

pytestmark = pytest.mark.slow

PAGES = [DOCS / "tutorial.md", *sorted(DOCS.glob("guides/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_works_as_it_is_printed(project, page):
    assert follow(project, page.read_text(encoding="utf-8")) > 0


def test_a_page_that_shows_another_count_is_caught(project):
    text = (DOCS / "guides/keep-the-newest.md").read_text(encoding="utf-8")

    with pytest.raises(AssertionError, match="pgdrain run"):
        follow(project, text.replace("1,500 rows in", "1,501 rows in"))


def test_a_failure_that_a_page_does_not_show_is_caught(project):
    with pytest.raises(AssertionError, match="pgdrain run"):
        follow(project, "```console\n$ pgdrain run nothing\n…\n```\n")
