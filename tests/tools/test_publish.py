import pytest

from tools.bench import publish, report
from tools.bench.harness import BENCHMARKS, Row, Setup, skipped


@pytest.mark.parametrize("page", publish.PAGES, ids=lambda page: page.name)
def test_the_figures_are_those_of_the_saved_results(page):
    text = page.read_text("utf-8")
    assert "<!--/-->" in text
    assert publish.filled(text) == text, "Run: python -m tools.bench.publish"


def test_no_result_outlives_its_benchmark():
    assert set(report.load(publish.RESULTS)) <= set(BENCHMARKS)


def test_a_page_shows_only_the_rows_that_it_chooses(tmp_path):
    saved = tmp_path / "results.json"
    rows = [Row("Cats, fast", [2.0, 3.0, 5.0]), Row("Dogs", [7.0]), skipped("Cats, slow", "")]
    report.save(saved, "pets", rows, Setup(tmp_path))
    page = "<!--table\npets: Cats*\nfish: *\n-->\nold\n<!--/-->\n<!--pets: Dogs-->old<!--/-->"
    assert publish.filled(page, saved).splitlines()[6:] == [
        "| Cats, fast | 3x | 2 to 5 |  |",
        "<!--/-->",
        "<!--pets: Dogs-->7x<!--/-->",
    ]
    assert publish.unmeasured(page, saved) == ["fish: *"]
    with pytest.raises(LookupError, match="slow"):
        publish.filled("<!--pets: Cats, slow--><!--/-->", saved)
