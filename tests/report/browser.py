"""Open a report in the Chromium on PATH. `python -m tests.report.browser` makes docs/images/report.png anew."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.report.example import make_evidence
from tests.report.support import run
from tests.support.evidence import ROOT

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "these tests need Chromium on PATH: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)


def make_picture(browser, picture):
    """The top of the example report, which is made in the working folder."""
    make_evidence(Path())
    run("december", out="report.html")
    page = browser.new_page(viewport={"width": 1000, "height": 700})
    page.goto(Path("report.html").absolute().as_uri())
    page.locator(".item summary").first.click()
    first = page.locator(".item .sides").first
    bottom = first.evaluate("table => table.getBoundingClientRect().bottom + scrollY")
    page.mouse.move(0, 0)
    page.screenshot(path=picture, full_page=True, clip={"x": 0, "y": 0, "width": 1000, "height": bottom + 8})
    page.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        os.chdir(folder)
        make_picture(browser, ROOT / "docs/images/report.png")
