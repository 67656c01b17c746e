"""The HTML report, driven in a real browser."""

import time
from pathlib import Path

import pypdfium2
import pytest
from axe_playwright_python.sync_playwright import Axe

from csoai_extras.report import page as html
from csoai_extras.report.text import utc, visible
from tests.report.browser import chromium, make_picture
from tests.report.example import DAY, Agent, Person
from tests.report.support import HOSTILE, about, hostile_event, run
from tests.support.evidence import KEY, forge_batch


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser):
    """Make a report and open it. The test fails if the page logs an error or asks for anything but itself."""
    contexts, complaints, requests = [], [], []

    def show(*words, width=1200, **options):
        run(*words, out="report.html")
        contexts.append(browser.new_context(viewport={"width": width, "height": 800}, offline=True, **options))
        contexts[-1].set_default_timeout(180_000)  # A loaded machine is no fault.
        page = contexts[-1].new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("report.html").absolute().as_uri())
        return page

    yield show
    for context in contexts:
        context.close()
    assert complaints == []
    # Chromium draws the icon of a date field from a data: URL of its own.
    assert {url for url in requests if not url.startswith("data:")} == {Path("report.html").absolute().as_uri()}


def titles(page):
    return page.locator(".item .title").all_text_contents()


def choose(page, **choices):
    for name, label in choices.items():
        page.locator(f'select[name="{name.replace("_", " ")}"]').select_option(label=label)


def printed(page):
    return " ".join(
        " ".join(sheet.get_textpage().get_text_range() for sheet in pypdfium2.PdfDocument(page.pdf())).split()
    )


def test_it_opens_with_what_needs_attention_and_then_the_counts(show, example):
    page = show(example / "december")
    assert f"24 events from 2026-12-01 to 2026-12-03, signed by {KEY.key_id}" in page.locator("header").inner_text()
    first, second = page.locator("#attention .attention > li").all_inner_texts()
    assert "INVALID" in first and "december/vendor is not as it was signed" in first
    assert "2 events where observed differs" in second and "tools declared 4, observed 6" in second
    assert page.locator("#attention").bounding_box()["y"] < page.locator("#states").bounding_box()["y"] < 800
    assert page.locator(".bars .number").all_inner_texts() == ["2", "0", "2", "0", "2", "17", "1"]
    widths = [bar.bounding_box()["width"] for bar in page.locator(".bars rect").all()]
    assert widths[5] / widths[0] == pytest.approx(17 / 2, rel=0.02)
    page.locator("#attention .show").click()
    assert titles(page) == ["https://payments.example.org/mcp", "https://storage.example.org/mcp"]


def test_an_event_shows_its_claim_sides_limits_date_signer_and_correction(show, example):
    page = show(example / "december")
    page.get_by_label("Search").fill("PEOPLE.example")
    correction, old = page.locator(".item").all()
    old.locator("summary").click()
    assert old.locator(".differs > *").all_inner_texts() == ["tools", "4", "40"]
    declared, observed = (cell.bounding_box() for cell in old.locator(".differs td").all())
    assert declared["y"] == observed["y"] and declared["x"] < observed["x"]
    new_id = correction.locator("dd").last.text_content()
    for text in (
        "lists 4 tools",
        "One read, from one network.",
        "2026-12-01 09:30:00",
        KEY.key_id,
        new_id,
        "Corrected",
    ):
        assert text in old.inner_text()


def test_only_a_divergent_event_is_shown_as_differing(show):
    forge_batch("batch", [about("close", observed={"tools": 3.01}), about("unseen", "UNMEASURED", observed=None)])
    page = show("batch")
    assert page.locator(".sides td").all_text_contents() == ["3", "", "3", "3.01"]
    assert page.locator(".differs").count() == 0


def test_search_and_filters_combine(show, example):
    page = show(example / "december", "--since", example / "november")
    page.get_by_label("Search").fill("none storage")  # A value in `observed`, and part of a subject.
    assert titles(page) == ["https://storage.example.org/mcp"]
    choose(page, State="CONSISTENT")
    assert titles(page) == [] and "did not verify" in page.locator(".none").inner_text()
    page.get_by_role("button", name="Clear").click()
    assert page.get_by_role("status").inner_text() == "24 events"
    choose(page, Change="Changed")
    assert titles(page) == ["https://payments.example.org/mcp"]
    assert "legacy.example.org" in page.locator("#changes").inner_text()


def test_which_refunds_ran_last_week_under_which_policy_approved_by_whom_and_how_they_ended(show, example):
    page = show(example / "trail")
    choose(page, Tool="refund", Result="Ran, or may have run", period="Last 7 days")
    small, failed, approved = page.locator(".item summary").all_inner_texts()
    assert all("Policy version 2" in line for line in (small, failed, approved))
    assert all(text in small for text in ("A-107", "Allowed", "Succeeded"))
    assert all(text in failed for text in ("A-105", "Approved by finance-lead", "Failed", "ConnectionError"))
    assert all(text in approved for text in ("A-103", "Approved by shift-manager", "Succeeded"))
    assert page.locator(".plot span").count() == 3


def test_a_day_of_the_chart_and_a_calendar_week_are_whole_days_in_utc(show):
    monday = (time.time() - 4 * DAY) // (7 * DAY) * 7 * DAY + 4 * DAY
    agent = Agent("trail")
    for name, age in (("old", 20 * DAY), ("before", 7 * DAY + 1), ("first", 7 * DAY), ("last", 1), ("after", 0)):
        agent.call("lookup_order", {"order": name}, at=monday - age)
    agent.sealer.close()
    page = show("trail", timezone_id="Pacific/Auckland")
    page.locator(".plot .zoom").nth(2).click()
    assert page.get_by_label("From").input_value() == utc(monday - 7 * DAY)[:10]
    orders = page.locator(".item .text:not(:last-child)")
    assert orders.all_inner_texts() == ['order "first"']
    choose(page, period="Last week, Mon to Sun")
    assert orders.all_inner_texts() == ['order "last"', 'order "first"']


@pytest.mark.parametrize("script", [True, False])
def test_text_from_evidence_stays_text(show, script):
    forge_batch("now/batch", [hostile_event(text) for text in HOSTILE])
    forge_batch("then", [hostile_event(text + " gone") for text in HOSTILE])
    (forge_batch("now/<img src=x>") / "batch.json").write_text("{}")
    agent = Agent("now/trail")
    for text in HOSTILE:
        agent.call(text, {})
        agent.call("refund", {"order": text, "amount": 200}, person=Person(text))
    agent.sealer.close()
    page = show("now", "--since", "then", java_script_enabled=script)
    assert {visible(text) for text in HOSTILE} <= set(titles(page))
    assert page.locator("img, x, b, a:not([href^='#'])").count() == 0
    assert (page.locator("script").count(), page.title()) == (3, "Evidence report")


def test_the_policy_stops_markup_even_if_escaping_failed(show, example):
    page = show(example / "november")
    injected = '<script>document.title = "ran"</script><p id="x" style="color: red"><img src="x.png"></p><main>'
    Path("other.html").write_text(Path("report.html").read_text().replace("<main>", injected))
    other = page.context.new_page()
    refused = []
    other.on("requestfailed", lambda request: refused.append(request.failure))
    other.goto(Path("other.html").absolute().as_uri())
    assert (other.title(), refused) == ("Evidence report", ["csp"])
    assert other.locator("#x").evaluate("x => getComputedStyle(x).color") != "rgb(255, 0, 0)"
    with pytest.raises(Exception, match="TrustedHTML"):
        other.evaluate("document.body.innerHTML = '<b>'")


def test_the_list_is_the_same_with_and_without_javascript(show, example):
    def items(page):
        return ["".join(text.split()) for text in page.locator(".item").all_text_contents()]

    for name in ("december", "trail"):
        live, static = items(show(example / name)), items(show(example / name, java_script_enabled=False))
        assert live == static[: len(live)] and len(live) > 20


def test_paging_printing_and_no_javascript_each_say_what_they_leave_out(show, monkeypatch):
    monkeypatch.setattr(html, "PRINTED_ITEMS", 3)
    forge_batch("batch", [*(about(f"fine-{n}") for n in range(229)), about("needle", "DIVERGENT")])
    static = show("batch", java_script_enabled=False)
    assert "the first 200 of 230 events" in static.locator(".static").inner_text()
    assert titles(static)[0] == "needle" and not static.get_by_label("Search").is_visible()

    page, seen = show("batch"), []
    for _ in range(4):
        seen += titles(page)
        page.get_by_role("button", name="Next").click()
    assert len({*seen, *titles(page)}) == 230 and page.get_by_role("button", name="Next").is_disabled()
    assert "230 events. Only the first 3 are printed." in printed(page)
    assert len(titles(page)) == 30 and page.get_by_role("status").inner_text() == "230 events"


def test_a_printout_has_the_details_and_names_its_filters(show, example):
    page = show(example / "december", color_scheme="dark")
    choose(page, State="DIVERGENT")
    text = printed(page)
    for expected in ("is not as it was signed", "2 of 24 events (State: DIVERGENT)", "login (differs) oauth none"):
        assert expected in text
    assert "Clear" not in text and "calendar.example.org" not in text
    page.emulate_media(media="print")
    assert page.evaluate("getComputedStyle(document.body).color") == "rgb(27, 35, 48)"


def test_it_works_by_keyboard_alone(show, example):
    page = show(example / "december")

    def tab_to(selector):
        for _ in range(25):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"the Tab key does not reach {selector}")

    tab_to(".show")
    page.keyboard.press("Enter")
    tab_to("[name=search]")
    page.keyboard.type("example.org/mcp")
    page.keyboard.press("Enter")
    tab_to(".item summary")
    page.keyboard.press("Enter")
    assert len(titles(page)) == 2 and page.locator(".item[open] .differs").is_visible()


@pytest.mark.parametrize("name", ["december", "trail"])
@pytest.mark.parametrize(("width", "scheme"), [(320, "dark"), (1200, "light")])
def test_it_fits_the_screen_and_passes_an_accessibility_check(show, example, name, width, scheme):
    page = show(example / name, "--since", example / "november", width=width, color_scheme=scheme)
    page.get_by_label("Search").fill("people" if name == "december" else "refund")
    page.locator(".item summary").last.click()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    red = int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].partition(",")[0])
    assert (red < 50) == (scheme == "dark")
    result = Axe().run(page)
    assert result.violations_count == 0, result.generate_report()


def test_the_readmes_picture_can_be_made_again(browser):
    make_picture(browser, "picture.png")
    assert Path("picture.png").read_bytes().startswith(b"\x89PNG")
