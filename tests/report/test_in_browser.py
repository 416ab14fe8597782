import os
import shutil

import pytest
from small_fits import fitted

pytestmark = pytest.mark.browser
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]


@pytest.fixture(scope="module")
def browser():
    missing = pytest.fail if os.environ.get("CI") else pytest.skip
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        missing("Chromium is not on the PATH.")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        missing("Playwright is not installed.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    """A tab that must end with no error and no request for anything but a file."""
    tab, problems = browser.new_page(viewport={"width": 1280, "height": 800}), []
    tab.on("console", lambda message: problems.append(message.text))
    tab.on("pageerror", problems.append)
    tab.on("request", lambda r: r.url.startswith("file:") or problems.append(r.url))
    yield tab
    tab.close()
    assert problems == []


def counts(page):
    names = ("flagged", "caught", "accused", "missed")
    return [int(page.inner_text(f"#{name}").replace(",", "")) for name in names]


def test_every_page_opens_offline_and_fits_the_window(page, pages):
    for path in pages.values():
        page.goto(path.as_uri())
        assert page.inner_text("h1")
        assert page.locator("img, #injected").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("shape", ["rows", "entities"])
def test_moving_the_threshold_changes_the_counts(page, pages, shape):
    model = fitted(shape)
    held, rows = model.held_out, model.summary["rows"]
    flagged = held.filter(held["flag"] > 0)  # Each fold has its own threshold, as in the summary.
    page.goto(pages[shape].as_uri())
    start, dot = counts(page), page.locator('[data-marker="roc"]')
    place = dot.get_attribute("cy")
    assert start[0] == pytest.approx(flagged.height * rows / held.height, abs=1)
    assert start[1] == pytest.approx(flagged["label"].sum() * rows / held.height, abs=1)

    positives = start[1] + start[3]
    page.press("#threshold", "Home")
    assert counts(page) == [rows, positives, rows - positives, 0]
    page.press("#threshold", "End")
    assert counts(page) == [0, 0, 0, positives]
    assert dot.get_attribute("cy") != place
    page.click("#reset")
    assert counts(page) == start


def test_the_report_works_inside_a_notebook_cell(page):
    page.set_content(fitted("rows")._repr_html_())
    page.click("summary")
    page.frame_locator("iframe").locator("#flagged:not(:empty)").wait_for()
