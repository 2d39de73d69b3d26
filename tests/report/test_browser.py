"""The HTML report in a real browser."""

import shutil

import jax
import jax.numpy as jnp
import pytest

import jax_qnn
from support.on_npu import normal, weights

pytestmark = pytest.mark.clients

NAME = "<img src=x onerror=\"document.title='run'\"></td><script>document.title='run'<\\script>&amp; é"
PARAMS, X = {"a": weights(0, 256, 1024), "b": weights(1, 1024, 256)}, normal(2, 16, 256)


def model(params, x):
    with jax.named_scope(NAME.replace("/", "")):
        x = jnp.sort(jax.nn.relu(x @ params["a"]))
    return jnp.tanh(x @ params["b"])


@pytest.fixture(scope="module")
def report():
    return jax_qnn.compare(model, PARAMS, X, tune="off")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium-headless-shell"))


@pytest.fixture
def page(browser):
    """Fails a test whose page asks for anything but itself, or logs an error."""
    page, trouble = browser.new_page(offline=True), []
    page.on("request", lambda request: request.url.endswith(".html") or trouble.append(request.url))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    yield page
    assert trouble == []


def column(page, title):
    position = page.locator("#layers th").all_inner_texts().index(title)
    return page.locator(f"#layers td:nth-child({position + 1})").all_inner_texts()


def test_the_page_draws_sorts_and_keeps_names_as_text(page, report, tmp_path):
    report.to_html(tmp_path / "é report.html")
    page.goto((tmp_path / "é report.html").as_uri())
    assert page.title() == "model: 2 NPU graphs for SA8255, 1 op on the host"
    assert column(page, "scope")[0] == NAME.replace("/", "") and page.locator("img").count() == 0

    fills = page.locator("#dataflow rect").evaluate_all("boxes => boxes.map(box => getComputedStyle(box).fill)")
    assert [fills.index(fill) for fill in fills] == [0, 0, 2, 3, 3]
    widths = [bar.bounding_box()["width"] for bar in page.locator(".chart").first.locator("i").all()]
    cycles = sorted((layer.cycles for layer in report.layers if layer.cycles), reverse=True)
    assert [width / widths[0] for width in widths] == pytest.approx([n / cycles[0] for n in cycles], abs=0.02)

    heading = page.locator("#layers").get_by_role("button", name="est. cycles")
    heading.click()
    assert column(page, "est. cycles") == [*(f"{n:,}" for n in cycles), "", ""]
    heading.click()
    assert column(page, "est. cycles")[-1] == f"{cycles[0]:,}"
    page.locator("#dataflow .host").click()
    assert "it has no NPU kernel" in page.locator("tr.chosen").inner_text()


def test_it_works_inside_a_notebook(page, report):
    page.set_content(report._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator("#layers").get_by_role("button", name="op", exact=True).click()
    assert "tanh" in frame.locator("#layers tbody tr").last.inner_text()
    frame.locator("#layers").get_by_role("button", name="op").last.click()
    assert "tanh" in frame.locator("#layers tbody tr").first.inner_text()
