"""The report's page in a real browser."""

import shutil
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from networks import sample_inputs, sequential, ternary
from required import skip_or_fail

from fewbits.report import width_report
from fiw.graph import INPUT, Node
from fiw.layers import Dense, Square, Staircase

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
NAMES = [
    "</title></bdi></svg><script>document.title = 'ran'</script>",
    "\"'><img src=x onerror=\"document.title = 'ran'\">",
    "{{ 7 * 7 }} &lt; <!-- שכבה",
    "long" * 60,
    "</style><a href=x>",
]
OVERFLOWING = """() => [...document.querySelectorAll("body *")].filter(element => {
    const box = element.getBoundingClientRect();
    const spills = element.matches("td, th, li, dd") && element.scrollWidth > element.clientWidth + 1;
    return box.left < 0 || box.right > innerWidth || spills;
}).map(element => element.outerHTML.slice(0, 200))"""
COLOURS = """() => ["color", "backgroundColor"].map(
    name => getComputedStyle(document.body)[name].match(/\\d+/g).slice(0, 3).reduce((sum, each) => sum + each / 3, 0)
)"""


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None or find_spec("playwright") is None:
        skip_or_fail("browser", "Playwright or Chromium is missing")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens HTML from a file, and afterwards checks that it asked for nothing else and logged nothing."""

    @contextmanager
    def open_page(html, **context):
        file, requests, complaints = tmp_path / "page.html", [], []
        file.write_text(html, encoding="utf-8")
        with browser.new_context(offline=True, **context) as window:
            page = window.new_page()
            page.set_default_timeout(300_000)
            page.on("request", lambda request: requests.append(request.url))
            page.on("console", complaints.append)
            page.on("pageerror", complaints.append)
            page.goto(file.as_uri())
            yield page
        assert (requests, complaints) == ([file.as_uri()], [])

    return open_page


@pytest.fixture(scope="module")
def report():
    first = Dense(np.random.default_rng(0).integers(-(2**12), 2**12, (6, 8)))
    net = sequential((8,), (0, 3), first, Square(), Dense(ternary(1, 4, 6)), Square(), Dense(ternary(2, 2, 4)))
    nodes = (Node(n, node.layer, [source]) for n, node, source in zip(NAMES, net.nodes, [INPUT, *NAMES], strict=False))
    net = replace(net, nodes=tuple(nodes), notes={name: name for name in NAMES})
    return width_report(net, sample_inputs(net, 1), search=True, name=NAMES[0], origin=NAMES[1])


def test_with_scripts_off_it_shows_the_reports_figures(opened, report):
    layers, plan = report.widths.layers, report.plan
    with opened(report.to_html(), java_script_enabled=False) as page:

        def column(section, index):
            return page.locator(f"#{section} tbody td:nth-of-type({index})").all_inner_texts()

        for index, measure in enumerate(("observed", "found", "proven"), start=2):
            bits = [getattr(layer, measure).bits for layer in layers]
            lengths = [bar.bounding_box()["width"] for bar in page.locator(f"#widths rect.{measure}").all()]
            assert column("widths", index) == list(map(str, bits))
            assert lengths == pytest.approx([each * lengths[-1] / bits[-1] for each in bits], abs=0.5)
        assert column("noise", 3) == [str(layer.budget_bits) for layer in plan.layers]
        assert page.locator("#moduli rect title").all_text_contents() == list(map(str, plan.params.moduli))
        assert page.locator("#weights figure").count() == 3
        zeros = int((ternary(1, 4, 6) == 0).sum())
        assert page.locator("#weights .zero title").nth(1).text_content() == f"0: {zeros} weights"
        assert f"{report.bits_to_drop_an_instance} bits must go" in page.inner_text("#advice")
        assert all("predicted" in page.inner_text(f"#{section} h2") for section in ("noise", "time"))


def test_names_stay_text(opened, report):
    # Without its content security policy, so that the escaping alone must hold.
    with opened(report.to_html(), bypass_csp=True) as page:
        assert page.title() == f"{NAMES[0]}: width report"
        assert page.inner_text("h1") == NAMES[0]
        assert page.locator("#widths tbody bdi").all_inner_texts() == [INPUT, *NAMES]
        assert page.locator(".notes b").all_inner_texts() == NAMES
        assert NAMES[1] in page.inner_text(".legend")
        assert f"{NAMES[0]} costs most" in page.inner_text("#advice")
        assert page.locator("script, img, a").count() == 0


def test_it_fits_any_screen_and_follows_dark_mode_but_prints_on_white(opened, report):
    with opened(report.to_html()) as page:
        for width in (1280, 700, 320):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(OVERFLOWING) == []
        for media, scheme, is_dark in (("screen", "light", False), ("screen", "dark", True), ("print", "dark", False)):
            page.emulate_media(media=media, color_scheme=scheme)
            ink, paper = page.evaluate(COLOURS)
            assert (ink - paper if is_dark else paper - ink) > 180


def test_a_network_of_staircases_shows_its_tables_on_any_screen(opened):
    net = sequential((2,), (0, 9999), Staircase([[0, 50], [7, 5000]]), Dense([[2**30, 1]]), Staircase([1]))
    names = [INPUT, *NAMES[2:]]
    nodes = (Node(name, node.layer, [source]) for node, source, name in zip(net.nodes, names, names[1:], strict=False))
    with opened(width_report(replace(net, nodes=tuple(nodes))).to_html()) as page:
        assert page.locator("#tables .chart tbody td").all_inner_texts()[1:5] == ["0%", "14", "4,993", "3"]
        assert f"{NAMES[4]} cannot be made exact" in page.inner_text("#advice")
        assert page.locator("#costs, #moduli, #plan, a").count() == 0
        for width in (1280, 700, 320):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(OVERFLOWING) == []


def test_a_network_of_staircases_shows_its_plan_on_any_screen(opened):
    with opened(width_report(sequential((2,), (0, 9999), Staircase([0, 50]), Dense([[2, 1]]))).to_html()) as page:
        assert "CKKS, exact; table calls: 1 for" in page.inner_text("#plan")
        assert page.locator("#moduli, #refusal").count() == 0
        for width in (1280, 700, 320):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(OVERFLOWING) == []


def test_a_notebook_gets_the_page_in_a_frame(opened, report):
    with opened('<meta charset="utf-8"><link rel="icon" href="data:,">' + report._repr_html_()) as page:
        assert page.frame_locator("iframe").locator("h1").inner_text() == NAMES[0]
        assert page.locator("body > *").count() == 1
