"""Small real runs on one synthetic corpus, and their reports. A test that changes a store works on a copy.

`NAME_tables` is the directory of a run's CSV files. `NAME_report` also has the page, which takes seconds to draw.
"""

import csv
import json
import shutil
from contextlib import contextmanager
from unittest.mock import patch

import pytest

import paraph

UNUSUAL_WRITERS = ["<script>alert(1)</script>", "=1+1", "a_b%", "$x$", "हस्ताक्षर", "007"]
UNUSUAL_SYSTEMS = ["<script>alert(2)</script>", "=1+1", "_a_b% $x^$ #&{\\", "[签名] é/../x"]
GRID = {"protocol.repetitions": 2, "protocol.references": [1, 3, 5], "system.angles": [2, 30]}
ONE_CELL = {"protocol.repetitions": 2, "protocol.references": 3, "system.angles": 30}
PROTOCOL = {"kind": "writer-independent", "repetitions": 2, "references": 3}
SETTINGS = """
[protocol]
kind = "writer-dependent"
setting = [
    {name = "few", train_genuine = 3, test_genuine = 4, test_forgeries = 6},
    {name = "many", train_genuine = 5, test_genuine = 3, train_forgeries = 2, test_forgeries = 5},
    "IV",
]

[[system]]
name = "mdf"
features = "mdf-r"
classifier = ["svm-rbf", "rbf-net"]
"""


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    """Holds `corpus`, of twelve writers. One has a duplicate file, and one has too few signatures for K = 5."""
    directory = tmp_path_factory.mktemp("report")
    corpus = directory / "corpus"
    paraph.draw_corpus(corpus, writers=12, genuine=8, forgeries=8, size=(240, 110))
    shutil.copy(corpus / "synthetic-001/forged/1.png", corpus / "synthetic-001/forged/9.png")
    for number in (6, 7, 8):
        (corpus / f"synthetic-012/genuine/{number}.png").unlink()
    return directory


@pytest.fixture(scope="session")
def second_corpus(workspace):
    paraph.draw_corpus(workspace / "second", writers=6, genuine=6, forgeries=6, size=(200, 100), seed=1)
    return workspace / "second"


@pytest.fixture(scope="session")
def lab(workspace):
    return paraph.Lab(workspace / "store", jobs=1, progress=False)


@pytest.fixture(scope="session")
def grid(lab, workspace):
    return lab.run("radon-dtw", workspace / "corpus", overrides=GRID, name="grid")


@pytest.fixture(scope="session")
def settings(lab, workspace):
    (workspace / "settings.toml").write_text(SETTINGS)
    return lab.run(workspace / "settings.toml", workspace / "corpus", name="settings")


@pytest.fixture(scope="session")
def unusual(lab, workspace):
    """Writers and systems whose names mean something in HTML, LaTeX, a spreadsheet or a path."""
    with (workspace / "unusual.csv").open("w", encoding="utf-8", newline="") as file:
        manifest = csv.writer(file)
        manifest.writerow(["path", "writer", "label"])
        for number, name in enumerate(UNUSUAL_WRITERS, 2):
            for path in sorted(workspace.glob(f"corpus/synthetic-{number:03}/*/*.png")):
                manifest.writerow([path.relative_to(workspace).as_posix(), name, path.parent.name])
    systems = [
        f'[[system]]\nname = {json.dumps(name)}\nfeatures = "radon"\nangles = {angles}\nclassifier = "ldf"'
        for name, angles in zip(UNUSUAL_SYSTEMS, ([2, 30], 3, 5, 6), strict=True)
    ]
    protocol = '[protocol]\nkind = "writer-independent"\nrepetitions = 1\nreferences = [3]'
    (workspace / "unusual.toml").write_text("\n".join([protocol, *systems]), encoding="utf-8")
    return lab.run(workspace / "unusual.toml", workspace / "unusual.csv", name="unusual")


@pytest.fixture(scope="session")
def second(lab, second_corpus):
    return lab.run("radon-dtw", second_corpus, overrides=ONE_CELL)


@pytest.fixture(scope="session")
def second_claims(lab, second, workspace):
    """The claims file of the run `second`."""
    lab.report(second, out=workspace / "second-claims", html=False, claims=True)
    return workspace / "second-claims/claims.csv"


@pytest.fixture(scope="session")
def corpora(lab, workspace, second, second_corpus):
    """LDF and QDF on two corpora, each trained on its own writers and on the other's."""
    first_corpus = workspace / "corpus"
    return [
        lab.run("radon-dtw", first_corpus, overrides=ONE_CELL),
        second,
        lab.run("radon-dtw", first_corpus, overrides=ONE_CELL, train_corpus=second_corpus),
        lab.run("radon-dtw", second_corpus, overrides=ONE_CELL, train_corpus=first_corpus),
    ]


@pytest.fixture(scope="session")
def tuned(lab, workspace):
    """A tuned system and a plain one, on a corpus with three kinds of forgery."""
    kinds = {"genuine/8.png": "disguised", "forged/8.png": "simple"}
    with (workspace / "kinds.csv").open("w", newline="") as file:
        manifest = csv.writer(file)
        manifest.writerow(["path", "writer", "label"])
        for path in sorted(workspace.glob("corpus/synthetic-00[2-7]/*/*.png")):
            label = kinds.get("/".join(path.parts[-2:]), path.parent.name)
            manifest.writerow([path.relative_to(workspace), path.parts[-3], label])
    radon = {"features": "radon", "classifier": "ldf"}
    systems = [
        radon | {"name": "plain", "angles": 30},
        radon | {"name": "tuned", "angles": [2, 30], "tune": "angles"},
    ]
    return lab.run({"protocol": PROTOCOL, "system": systems}, workspace / "kinds.csv", name="tuned")


@contextmanager
def omit_pdf_figures():
    """Write empty PDF figures, which take half of a page's time. Each figure is still rendered for the page."""
    from matplotlib.backends.backend_pdf import FigureCanvasPdf

    with patch.object(FigureCanvasPdf, "print_pdf", lambda *arguments, **options: None):
        yield


def create_output_fixture(run_fixture, html):
    name = f"{run_fixture}_{'report' if html else 'tables'}"

    @pytest.fixture(scope="session", name=name)
    def write_output(request, lab, workspace):
        results = request.getfixturevalue(run_fixture)
        runs = results if isinstance(results, list) else [results]
        lab.report(*runs, out=workspace / name, html=html, scores=len(runs) == 1)
        return workspace / name

    return write_output


RUN_FIXTURES = ("grid", "settings", "unusual", "tuned", "corpora")
grid_tables, settings_tables, unusual_tables, tuned_tables, corpora_tables = (
    create_output_fixture(name, html=False) for name in RUN_FIXTURES
)
grid_report, settings_report, unusual_report, tuned_report, corpora_report = (
    create_output_fixture(name, html=True) for name in RUN_FIXTURES
)


@pytest.fixture
def copied_store(grid, workspace, tmp_path):
    return shutil.copytree(workspace / "store", tmp_path / "store", ignore=shutil.ignore_patterns("reports"))


@pytest.fixture(scope="session")
def images_report(lab, tuned, workspace):
    with omit_pdf_figures():
        lab.report(tuned, out=workspace / "images_report", images=True)
    return workspace / "images_report"
