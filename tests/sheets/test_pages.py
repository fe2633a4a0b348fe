import numpy as np
import pytest
from PIL import Image, ImageChops
from scipy import ndimage

from paraph.shared.errors import ImageError
from paraph.shared.records.images import Scan
from paraph.workers.preprocessing.morphology import dilate
from paraph.workers.sheets.orientation import orient_pages
from paraph.workers.sheets.page import CellContent, cut_page
from tests.sheets.drawing import PX_PER_MM, Form, simulate_photograph


def cut_image(image):
    return cut_page(Scan("sheet", np.asarray(image)))


def binarise(image):
    return image < (255 + int(image.min())) / 2


def measure_extents(page):
    return np.array(
        [np.ptp(np.argwhere(binarise(image)), axis=0)[::-1] / PX_PER_MM for image in page.signatures]
    )


def assert_signatures_complete(page, form):
    """A lost stroke would shrink a signature, and a piece of a rule or of print would enlarge it."""
    np.testing.assert_allclose(
        measure_extents(page), [form.sizes[cell] for cell in sorted(form.sizes)], atol=1
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "grid",
    [
        {"rows": 8, "columns": 3, "rule_mm": 0.2, "rule": 150},
        {"rows": 5, "columns": 1, "rule_mm": 1.2, "rule": 190},
        {"rows": 6, "gutter": 4},
        {"dashed": True},
        {"framed": False},
    ],
    ids=str,
)
def test_any_grid_gives_its_signatures_in_reading_order(grid):
    form = Form(**grid).sign_cells()
    assert_signatures_complete(cut_image(form.get_scan()), form)


@pytest.mark.slow
@pytest.mark.parametrize("degrees", [-20, 3])
def test_a_skewed_sheet_is_straightened(degrees):
    form = Form().sign_cells()
    assert_signatures_complete(
        cut_image(form.get_scan().rotate(degrees, Image.Resampling.BICUBIC, True, fillcolor=0)), form
    )


@pytest.mark.slow
def test_a_photograph_of_pencil_keeps_the_signatures_shapes():
    form = Form().sign_cells(range(7), level=165)
    scales = measure_extents(cut_image(simulate_photograph(form.get_scan()))) / list(form.sizes.values())
    np.testing.assert_allclose(scales, np.median(scales), rtol=0.07)


@pytest.mark.slow
def test_headers_labels_watermarks_and_empty_cells_give_no_signature():
    form = Form(rows=5).sign_cells([2, 3, 5, 8])
    form.draw_line([(20, 45), (20, 33), (190, 33), (190, 45)])
    form.draw_line([(60, 36), (70, 42), (80, 36), (90, 42)])
    form.draw_text(form.get_cell_corner(0) + 15, "Genuine signature", height=7)
    form.draw_text(form.get_cell_corner(1) + 15, "Do not write here")
    for cell in range(2, 10):
        form.draw_text(form.get_cell_corner(cell) + 2, str(cell + 5))
        form.draw_text(form.get_cell_corner(cell) + np.array((50, 39)), "Signature", height=3)
        form.draw_line(form.get_cell_corner(cell) + np.array([(8, 37), (77, 37)]), width=0.2)
    form.draw_line(form.get_cell_corner(6) + np.array([(30, 10), (50, 30)]))
    stamp = Form(rows=1, columns=1)
    stamp.image.paste(255, (0, 0, *stamp.image.size))
    stamp.draw_text((15, 120), "SAMPLE", height=48, level=195)
    page = cut_image(
        ImageChops.multiply(
            form.get_scan(), stamp.get_scan().rotate(35, Image.Resampling.BICUBIC, fillcolor=255)
        )
    )
    assert_signatures_complete(page, form)
    assert [cell.content for cell in page.cells[:3]] == [
        CellContent.OTHER_SIZE,
        CellContent.PRINT,
        CellContent.PRINT,
    ]


@pytest.mark.slow
@pytest.mark.parametrize("rule_mm", [0.3, 1])
def test_strokes_that_cross_the_grid_stay_whole_and_with_their_signature(rule_mm):
    def draw_signed_form(**grid):
        form = Form(rule_mm=rule_mm, **grid)
        return (
            form.sign_cells([0], shift=(0.3, 0))
            .sign_cells([4], shift=(-0.3, 0.4))
            .sign_cells([3, 7], shift=(0.1, 0))
        )

    page, form = cut_image(draw_signed_form().get_scan()), draw_signed_form(rule=245)
    assert_signatures_complete(page, form)
    expected_area = (np.asarray(form.get_scan())[30 * PX_PER_MM :] < 148).sum()
    assert sum(binarise(image).sum() for image in page.signatures) == pytest.approx(expected_area, rel=0.06)


def test_a_stroke_is_drawn_again_where_a_rule_covered_it():
    form = Form(rule_mm=1)
    form.draw_line([(50, 60), (115, 70), (60, 80), (70, 110), (80, 85)])
    (image,) = cut_image(form.get_scan()).signatures
    assert ndimage.label(binarise(image), np.ones((3, 3)))[1] == 1


@pytest.mark.parametrize("degrees", [12, 19])
def test_a_stroke_that_leaves_the_grid_at_a_shallow_angle_is_kept(degrees):
    form, side = Form(rule_mm=1), 20 * np.tan(np.radians(degrees))
    form.draw_line([(70, 90), (60, 55), (20 + side, 52), (20 - side, 92)])
    form.sizes[0] = (50 + side, 40)
    page = cut_image(form.get_scan())
    assert_signatures_complete(page, form)
    assert ndimage.label(page.signatures[0] < 200, np.ones((3, 3)))[1] == 1


def test_a_signers_straight_strokes_are_not_taken_for_rules():
    form = Form().sign_cells(range(1, 8))
    for stroke in ([(50, 43), (50, 102)], [(65, 55), (65, 90)], [(40, 65), (80, 65)], [(40, 80), (80, 80)]):
        form.draw_line(stroke)
    form.sizes[0] = (40, 59)
    page = cut_image(form.get_scan())
    assert_signatures_complete(page, form)
    assert ndimage.label(binarise(page.signatures[0]))[1] == 1


def test_a_letter_beyond_the_rule_stays_with_its_signature():
    form = Form().sign_cells([1], size_fraction=0.4)
    form.draw_line([(40, 60), (60, 85), (75, 60), (104, 80)])
    form.draw_line([(106.5, 80), (110, 71), (114, 80)])
    form.sizes[0] = (74, 25)
    assert_signatures_complete(cut_image(form.get_scan()), form)


def test_signatures_that_touch_are_separated_and_pointed_out():
    form = Form().sign_cells()
    form.draw_line(
        [form.get_cell_corner(0) + form.size / 2 + (0, -8), form.get_cell_corner(2) + form.size / 2 + (9, 8)]
    )
    contents = [cell.content for cell in cut_image(form.get_scan()).cells]
    assert (
        contents
        == [CellContent.TOUCHING, CellContent.SIGNATURE, CellContent.TOUCHING] + [CellContent.SIGNATURE] * 5
    )


@pytest.mark.slow
def test_pages_are_turned_upright_by_their_header_their_writers_other_pages_or_an_explicit_turn():
    first, second = (cut_image(Form().sign_cells(seed=seed).get_scan()) for seed in (1, 2))
    sideways = cut_image(Form().sign_cells(seed=3).get_scan().transpose(Image.Transpose.ROTATE_90))
    assert [page.quarter_turns for page in orient_pages([sideways], [None])] == [1]
    for quarter_turns in range(4):
        rotated = second.rotate_clockwise(quarter_turns)
        for actual, expected in zip(
            orient_pages([rotated, first], [None] * 2)[0].signatures, second.signatures, strict=True
        ):
            np.testing.assert_array_equal(actual, expected)
    assert [page.quarter_turns for page in orient_pages([first, second], [None, 2])] == [2, 2]


@pytest.mark.slow
def test_a_sheet_without_a_grid_or_a_signature_is_refused():
    with pytest.raises(ImageError, match="sheet shows no ruled grid"):
        cut_image(simulate_photograph(Form(rule=245).sign_cells().get_scan()))
    with pytest.raises(ImageError, match="sheet shows no signature in its 8 cells"):
        cut_image(Form().get_scan())
    with pytest.raises(ImageError, match="sheet is blank"):
        cut_image(Image.new("L", (500, 700), 250))


@pytest.mark.parametrize("window", [1, 3, 7, 23, 41])
def test_dilation_is_scipys_maximum_filter(window):
    image = np.random.default_rng(window).integers(0, 256, (30, 50), np.uint8)
    np.testing.assert_array_equal(
        dilate(image, window), ndimage.maximum_filter(image, window, mode="nearest")
    )
