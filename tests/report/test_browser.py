"""The page in Chromium: on a desktop, on a phone, in dark mode and printed."""

import base64
import re
import shutil
import subprocess
from collections import Counter
from itertools import combinations

import numpy as np
import pypdfium2
import pytest
from skimage.color import deltaE_ciede2000, rgb2lab

from tests.commands import Shell
from tests.report.conftest import (
    ONE_CELL,
    PROTOCOL,
    RUN_FIXTURES,
    UNUSUAL_SYSTEMS,
    UNUSUAL_WRITERS,
    omit_pdf_figures,
)
from tests.report.readers import list_files

pytestmark = pytest.mark.slow

MAP_TEXT_NODES = """(callback) => {
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), results = [];
    while (walker.nextNode()) {
        const node = walker.currentNode, parent = node.parentElement;
        if (node.data.trim() && parent.tagName.toLowerCase() != "style") results.push(eval(callback)(parent, node));
    }
    return results;
}"""


@pytest.fixture
def open_report(browser):
    with browser.new_context(offline=True, bypass_csp=True) as context:

        def open_page(directory, width=1280, listener=None, color_scheme="light"):
            page = context.new_page()
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=color_scheme)
            for event in ("request", "dialog", "pageerror") if listener else ():
                page.on(event, listener)
            page.goto((directory / "report.html").as_uri())
            return page

        yield open_page


@pytest.fixture(scope="module")
@omit_pdf_figures()
def wide_report(lab, workspace):
    """A grid of 12 systems, as in the preset, and with eight series in one figure."""
    protocol = PROTOCOL | {"repetitions": 1, "references": [1, 2, 3, 4, 5, 6, 7]}
    system = {"features": "radon", "angles": [1, 2, 3, 5, 6, 10, 15, 30], "classifier": ["ldf", "qdf"]}
    results = lab.run({"protocol": protocol, "system": system}, workspace / "corpus", name="wide")
    lab.report(results, out=workspace / "wide_report")
    return workspace / "wide_report"


def expand_details(page):
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    return page


def get_attributes(page, selector, attribute):
    return page.eval_on_selector_all(
        selector, f"all => all.map(element => element.getAttribute('{attribute}'))"
    )


def split_with_shell(command, directory):
    """Return the arguments that `sh` passes to `paraph` after it has removed the quotes and expanded the rest."""
    script = 'paraph() { printf "%s\\0" "$@"; }\n' + command
    return subprocess.check_output(["sh", "-ec", script], cwd=directory, text=True).split("\0")[:-1]


def parse_colour(css):
    """Return red, green and blue from 0 to 255, and the opacity."""
    return [*map(float, re.findall(r"[\d.]+", css)), 1][:4]


def compute_luminance(colour):
    levels = np.array(colour[:3]) / 255
    linear = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]


@pytest.mark.parametrize("run", RUN_FIXTURES)
def test_page_makes_no_request_runs_no_script_and_fits_any_screen(open_report, run, request):
    # The content security policy is bypassed, so a name that became markup would cause an event.
    events = []
    page = open_report(request.getfixturevalue(f"{run}_report"), listener=events.append)
    assert [event.url for event in events] == [page.url]
    assert page.locator("script, img, image").count() == 0
    assert page.locator("svg").count() >= 3
    expand_details(page)
    for width in (1280, 800, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    if run == "unusual":
        assert all(name in page.inner_text("#writers") for name in UNUSUAL_WRITERS)
        assert all(name in page.inner_text("#results") for name in UNUSUAL_SYSTEMS)
        assert all(name in page.text_content("#trends") for name in UNUSUAL_SYSTEMS)


@pytest.mark.parametrize("report", ["corpora_report", "tuned_report"])
def test_contents_link_to_every_section_and_file(open_report, report, request):
    directory = request.getfixturevalue(report)
    page = open_report(directory)
    assert get_attributes(page, "nav a", "href") == [
        f"#{name}" for name in get_attributes(page, "section", "id")
    ]
    links = get_attributes(page, "a:not([href^='#'], [href^='data:'])", "href")
    # scores/index.csv lists the thousands of files for other tools.
    files = {name for name in list_files(directory) if not re.match(r"scores/\w+/", name)}
    assert set(links) == files - {"report.html", ".paraph-files"}


def test_every_table_of_results_links_to_latex_with_the_same_figures(open_report, grid_report):
    page = expand_details(open_report(grid_report))
    tables = page.locator("figure.table:not(.paper), #paired details, #writers").all()
    assert len(tables) > 25
    appendix = (grid_report / "tables/appendix.tex").read_text()
    for table in tables:
        url = table.locator("a.latex").get_attribute("href")
        if url.startswith("data:"):
            latex = base64.b64decode(url.partition(",")[2]).decode()
            assert latex in appendix
        else:
            latex = (grid_report / url).read_text()
        figures = re.findall(r"\d+\.\d+", " ".join(table.locator("tbody").all_inner_texts()))
        assert figures
        assert not Counter(figures) - Counter(re.findall(r"\d+\.\d+", latex))
    with page.expect_download() as download:
        page.click("a.latex[href^='data:'] >> nth=0")
    assert download.value.suggested_filename == "writer-eer-1-radon-dtw-ldf.tex"


def test_phone_shows_each_verdict_and_legible_intervals_without_scrolling(open_report, grid_report):
    page = expand_details(open_report(grid_report, 360))
    boxes = [cell.bounding_box() for cell in page.locator(".verdict, .interval").all()]
    assert len(boxes) == 2 * 9
    assert all(box["x"] >= 0 and box["x"] + box["width"] <= 360 for box in boxes)
    sizes = page.eval_on_selector_all(
        "small, #paired td", "all => all.map(cell => getComputedStyle(cell).fontSize)"
    )
    assert min(float(size.removesuffix("px")) for size in sizes) >= 11


def test_pinned_column_covers_the_cells_that_scroll_under_it(open_report, wide_report):
    row = open_report(wide_report, 360).locator(".own tbody tr").first
    row.scroll_into_view_if_needed()
    covering_tag = row.evaluate("""row => {
        const heading = row.querySelector("th"), interval = row.querySelector("small");
        row.closest(".scroll").scrollLeft = interval.getBoundingClientRect().x - heading.getBoundingClientRect().x;
        const box = interval.getBoundingClientRect();
        return document.elementFromPoint(box.x + 4, box.y + box.height / 2).tagName;
    }""")
    assert covering_tag == "TH"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_enough_contrast(open_report, grid_report, scheme):
    page = expand_details(open_report(grid_report, color_scheme=scheme))
    list_layers = """element => {
        const layers = [getComputedStyle(element)[element instanceof SVGElement ? "fill" : "color"]];
        const figure = element.closest("svg")?.querySelector("path");
        if (figure) layers.push(getComputedStyle(figure).fill);
        for (; element; element = element.parentElement) layers.push(getComputedStyle(element).backgroundColor);
        return layers.join(";");
    }"""
    for layers in set(page.evaluate(MAP_TEXT_NODES, list_layers)):
        foreground, *backgrounds = map(parse_colour, layers.split(";"))
        background = np.full(3, 255)
        for *colour, alpha in reversed(backgrounds):
            background = alpha * np.array(colour) + (1 - alpha) * background
        dark, light = sorted(map(compute_luminance, (foreground, background)))
        assert (light + 0.05) / (dark + 0.05) >= 4.5, layers
        assert (compute_luminance(background) == dark) == (scheme == "dark")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_eight_series_have_eight_distinct_colours(open_report, wide_report, scheme):
    legend = open_report(wide_report, color_scheme=scheme).locator("svg g[id^='legend']").first
    strokes = legend.locator("g[id^='line2d'] > path").evaluate_all(
        "all => all.map(p => getComputedStyle(p).stroke)"
    )
    colours = rgb2lab(np.array([parse_colour(stroke)[:3] for stroke in strokes]) / 255)
    assert len(colours) == 8
    assert min(deltaE_ciede2000(*pair) for pair in combinations(colours, 2)) > 15


def test_large_grid_prints_on_a_few_pages(open_report, wide_report):
    assert len(pypdfium2.PdfDocument(open_report(wide_report).pdf(format="A4"))) <= 12


@pytest.mark.parametrize("report", ["grid_report", "tuned_report"])
def test_collapsed_parts_print_on_request(open_report, report, request):
    page = open_report(request.getfixturevalue(report))
    assert page.locator("details:not([open])").count()
    page.check("#print-all")
    sheets = pypdfium2.PdfDocument(page.pdf(format="A4"))
    printed = re.sub(
        r"[^\w.]", "", "".join(sheet.get_textpage().get_text_bounded() for sheet in sheets)
    ).lower()
    texts = page.evaluate(
        MAP_TEXT_NODES, "(element, node) => element.closest('svg, .latex, .print-option') ? '' : node.data"
    )
    expected = Counter(re.findall(r"[\w.]+", " ".join(texts).lower()))
    assert not [word for word, count in expected.items() if printed.count(word) < count]


@pytest.mark.parametrize("width", [1280, 360])
def test_click_enlarges_a_thumbnail_and_another_click_restores_it(open_report, images_report, width):
    page = open_report(images_report, width)
    image = page.locator("img").first
    thumbnail_width = image.bounding_box()["width"]
    image.click()
    box = image.bounding_box()
    assert box["width"] >= 2 * thumbnail_width
    assert 0 <= box["x"] <= width - box["width"]
    page.mouse.click(2, 2)
    assert image.bounding_box()["width"] == thumbnail_width


@pytest.mark.parametrize("run_count", [1, 2])
@omit_pdf_figures()
def test_commands_on_the_page_repeat_the_report_in_an_empty_store(
    open_report, lab, second_corpus, tmp_path, monkeypatch, run_count
):
    corpus = shutil.copytree(second_corpus, tmp_path / "it's $HOME; a `corpus`")
    options = {"exclude": "*/forged/1.png", "writers": "1-5"}
    classifiers = [["ldf", "qdf"]] if run_count == 1 else [["ldf"], ["qdf"]]
    runs = [
        lab.run(
            "radon-dtw", corpus, overrides=ONE_CELL | {"system.classifier": names}, name=names[0], **options
        )
        for names in classifiers
    ]
    for directory in ("first", "second"):
        (tmp_path / directory).mkdir()
    monkeypatch.chdir(tmp_path / "first")
    lab.report(*runs, out="my <out>", baseline="classifier = qdf", claims=True)
    commands = open_report(tmp_path / "first/my <out>").locator(".command").all_inner_texts()
    commands.sort(key=lambda command: command.startswith("paraph report"))
    for command in commands:
        Shell(tmp_path / "second").invoke(*split_with_shell(command, tmp_path / "second"))
    first_output, second_output = tmp_path / "first/my <out>", tmp_path / "second/my <out>"
    assert list_files(first_output) == list_files(second_output)
    assert all(
        (first_output / name).read_bytes() == (second_output / name).read_bytes()
        for name in ("trials.csv", "paired.csv")
    )
