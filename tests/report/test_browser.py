"""The HTML report in a real browser."""

import shutil

import jax
import jax.numpy as jnp
import pytest

import jax_qnn
from report import real_models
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
    page, trouble = browser.new_page(offline=True, viewport={"width": 1280, "height": 720}), []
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


def on_the_first_screen(locator):
    box = locator.bounding_box()
    return locator.is_visible() and box["y"] + box["height"] <= 720 and box["x"] + box["width"] <= 1280


def check_first_screen(page, report):
    """The costliest module has its box, and each split its line."""
    costliest = max(report.modules.children, key=lambda module: module.cost)
    box = page.locator("#picture > .box > .inside > .box > button").filter(has_text=costliest.name).first
    assert on_the_first_screen(box) and on_the_first_screen(page.get_by_text(f"Costliest: {costliest.name}"))
    whole = page.locator("#picture").bounding_box()["width"]
    assert box.bounding_box()["width"] / whole == pytest.approx(costliest.cost / report.cycles, abs=0.12)
    splits = page.locator("#splits li")
    assert splits.all_text_contents() == [split.what for split in report.splits]
    assert all(map(on_the_first_screen, splits.all())) and bool(report.splits) == (report.graphs > 1)


def visible_modules(page):
    return page.locator("#modules tbody tr:visible td:first-child").all_inner_texts()


def test_the_tree_opens_zooms_and_is_searched(page, tmp_path):
    def tower(x):
        for number in range(30):
            with jax.named_scope(f"block_{number}"):
                with jax.named_scope("mix"):
                    x = jnp.tanh(x @ weights(number, 256, 256))
                with jax.named_scope(NAME.replace("/", "")):
                    x = jnp.sort(x)
        with jax.named_scope("head"):
            return x @ PARAMS["a"]

    report = jax_qnn.explain(tower, normal(0, 64, 256), tune="off")
    report.to_html(tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    check_first_screen(page, report)
    assert NAME.replace("/", "") in visible_modules(page) and page.locator("img").count() == 0

    page.locator("#modules").get_by_role("button", name="block_0..29 x30").click()
    assert visible_modules(page) == ["block_0..29 x30", "head"]
    mix = page.locator("#picture").get_by_role("button", name="mix")
    mix.click()
    assert mix.bounding_box()["width"] == pytest.approx(page.locator("#picture").bounding_box()["width"], abs=2)
    assert page.locator("tr.chosen").inner_text().startswith("mix") and "tanh [64,256]" in visible_modules(page)

    page.get_by_label("Search").fill("TANH")
    assert visible_modules(page) == ["block_0..29 x30", "mix", "tanh [64,256]"]
    assert page.locator("#layers tbody tr:visible").count() == 30


def test_a_comparison_keeps_names_as_text(page, report, tmp_path):
    report.diff(jax_qnn.explain(model, PARAMS, X, placement="host")).to_html(tmp_path / "changes.html")
    page.goto((tmp_path / "changes.html").as_uri())
    assert NAME.replace("/", "") in page.locator("#changes").inner_text() and page.locator("img").count() == 0


@pytest.mark.front_ends
@pytest.mark.parametrize(
    ("build", "row"),
    [
        (real_models.detector, "(loop)"),
        (real_models.vision_transformer, "transformer_block_1..11 x11"),
        (real_models.decoder, "transformer_layer_0..29 x30"),
    ],
)
def test_a_real_model_fits_a_screen(page, tmp_path, monkeypatch, build, row):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    pytest.importorskip("keras_hub", reason="make test-front-ends installs it")
    f, args = build()
    report = jax_qnn.explain(f, *args, tune="off")
    assert report.graphs == 1 and sum(report.layer_cycles) == pytest.approx(report.cycles)
    assert {layer.file for layer in report.layers} == {real_models.__file__}
    lines = str(report).splitlines()
    assert len(lines) <= 60 and max(map(len, lines)) <= 120 and row in str(report)
    report.to_html(tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    page.screenshot(path=tmp_path / "report.png")
    check_first_screen(page, report)


def test_it_works_inside_a_notebook(page, report):
    page.set_content(report._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator("#layers").get_by_role("button", name="op", exact=True).click()
    assert "tanh" in frame.locator("#layers tbody tr").last.inner_text()
    frame.locator("#layers").get_by_role("button", name="op").last.click()
    assert "tanh" in frame.locator("#layers tbody tr").first.inner_text()
