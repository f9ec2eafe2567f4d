import pytest

from tools.bench import publish


@pytest.mark.parametrize("page", publish.PAGES, ids=lambda page: page.name)
def test_the_figures_are_those_of_the_saved_results(page):
    text = page.read_text("utf-8")
    assert "<!--/-->" in text
    assert publish.filled(page) == text, "Run: python -m tools.bench.publish"
