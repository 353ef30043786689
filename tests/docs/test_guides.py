"""Every config and command of the guides works, and prints what the page shows."""

import pytest

from tests.docs.pages import DOCS, follow

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("page", sorted(DOCS.glob("guides/*.md")), ids=lambda page: page.stem)
def test_a_guide_works_as_it_is_printed(project, page):
    assert follow(project, page) > 0


def test_a_page_that_shows_another_count_is_caught(project, tmp_path):
    text = (DOCS / "guides/keep-the-newest.md").read_text(encoding="utf-8")
    (page := tmp_path / "wrong.md").write_text(text.replace("1,500 rows in", "1,501 rows in"))

    with pytest.raises(AssertionError, match="pgdrain run"):
        follow(project, page)
