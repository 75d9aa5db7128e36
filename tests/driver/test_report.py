"""The report, as Chromium shows it."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.compilers import need
from support.models import Model
from tensmith.driver.profiling import units

MARKUP = '</title></pre><img src="x" onerror="document.title=1"><script>x</script>{{ 7*7 }}&amp;'
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="module")
def profile():
    """Fourteen kernels, and markup in every name."""
    m = Model()
    x = m.input(MARKUP, [MARKUP, 16])
    for width in range(16, 16 * 15, 16):
        x = m.Tanh(m.MatMul(x, normal(width, width + 16)))
    for node in m.nodes:
        node.name = MARKUP
    return replace(ts.compile(m.finish(x)).profile(normal(64, 16)), name=MARKUP)


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, which must ask for no other file and log no complaint."""
    page, events = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    path = tmp_path / "report.html"

    def show(content):
        content.save(path) if hasattr(content, "save") else path.write_text(content)
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert set(events) == {path.as_uri()}


def test_the_first_screen_shows_where_the_time_goes(show, profile):
    page = show(profile)
    assert page.inner_text("#total") == units.duration(profile.seconds)
    times = page.locator(".kernel .time:visible").all_inner_texts()
    assert times == [units.duration(kernel.seconds) for kernel in profile.kernels[:12]]
    bars = [bar.bounding_box() for bar in page.locator(".bar:visible").all()]
    assert bars[4]["y"] < 800
    for bar, kernel in zip(bars, profile.kernels, strict=False):
        expected = bars[0]["width"] * kernel.seconds / profile.kernels[0].seconds
        assert bar["width"] == pytest.approx(expected, abs=1.5)
    assert page.locator(".timeline a").count() == 14


def test_the_plots_put_things_where_the_figures_say(show, profile):
    page = show(profile)
    assert units.rate(profile.limits.peak, "op") in page.inner_text("#roofline")
    frame = page.locator("#roofline svg").bounding_box()
    shown = [kernel for kernel in profile.kernels if kernel.share >= 0.001]
    dots = [dot.bounding_box() for dot in page.locator("#roofline circle").all()]
    x, y = ([dot[a] + dot[b] / 2 for dot in dots] for a, b in (("x", "width"), ("y", "height")))
    assert frame["x"] < min(x) < max(x) < frame["x"] + frame["width"]
    assert frame["y"] < min(y) < max(y) < frame["y"] + frame["height"]
    assert np.corrcoef(x, np.log([k.operations / k.bytes for k in shown]))[0, 1] > 0.999
    assert np.corrcoef(y, np.log([k.operations / k.seconds for k in shown]))[0, 1] < -0.999
    assert page.locator("#memory rect").count() == len(profile.memory.intermediates) >= 13
    assert units.size(profile.memory.arena) in page.inner_text("#memory")


def test_a_link_opens_a_kernel_with_its_sources_and_code(show, profile):
    page, last = show(profile), profile.kernels[-1]
    inside = page.locator("#kernel-14")
    assert not inside.is_visible()
    page.locator('.timeline a[href="#kernel-14"]').evaluate("link => link.click()")
    assert inside.locator("li").all_inner_texts() == list(last.sources)
    for part in ("schedule", "loops", "assembly"):
        inside.locator(f".{part} summary").click()
        assert inside.locator(f".{part} pre").inner_text() == getattr(last, part)


def test_names_stay_text(show, profile):
    page = show(profile)
    assert page.inner_text("h1") == MARKUP
    assert page.title().startswith(MARKUP)
    assert f"{MARKUP} = 64" in page.inner_text("body > p")
    assert MARKUP in page.locator(".timeline a").first.get_attribute("title")
    assert page.locator("img, script").count() == 0


@pytest.mark.parametrize("width", [380, 800])
def test_it_fits_a_narrow_window(show, profile, width):
    page = show(profile)
    page.set_viewport_size({"width": width, "height": 800})
    page.locator(".kernel > summary").first.click()
    page.locator(".loops summary").first.click()
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_in_a_notebook_it_keeps_to_its_frame(show, profile):
    page = show(f'<meta charset="utf-8"><h1>Notebook</h1>{profile._repr_html_()}')
    report = page.frame_locator("iframe")
    assert report.locator("h1").inner_text() == MARKUP
    report.locator('.timeline a[href="#kernel-1"]').click()
    report.locator("#kernel-1 .schedule").wait_for(state="visible", timeout=5000)
    assert page.evaluate("getComputedStyle(document.querySelector('h1')).fontSize") == "32px"


@pytest.mark.parametrize("size", [0, 100])
def test_a_kernel_with_no_arithmetic_or_no_elements_has_a_report(show, size):
    X = ts.placeholder((ts.dim("n"),))
    page = show(ts.compile([X, ts.compute(X.shape, lambda i: X[i])]).profile(normal(size)))
    assert page.locator(".kernel").count() == 1
    assert "nan" not in page.content().lower().replace("ance", "")
