"""Each preset on the real corpora. The first paper's figures come from an independent implementation.

Those figures and the manual's need whole corpora. The other rates are recorded for 15 writers, where a change in a
few scores moves them further.
"""

import pytest

from paraph import Lab

pytestmark = pytest.mark.slow

OTSU = {"system.preprocessing": "otsu"}
REFERENCES = [1, 3, 5, 9, 15]
CEDAR = {
    ("ldf", 2): [27.3, 23.1, 21.6, 20.9, 21.1],
    ("ldf", 30): [21.4, 13.4, 11.5, 9.9, 10.1],
    ("ldf", 180): [24.5, 14.8, 12.8, 10.5, 10.5],
    ("qdf", 30): [26.3, 16.1, 12.7, 10.3, 9.7],
    ("qdf", 180): [36.2, 30.0, 19.9, 14.3, 13.6],
}
HINDI = {("ldf", 30): [16.1, 8.7, 6.5, 5.2, 4.7], ("qdf", 180): [26.7, 20.0, 10.9, 8.1, 7.3]}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """One store for all these tests, so that each scan is decoded once for each preprocessing."""
    return Lab(tmp_path_factory.mktemp("store"), jobs=1, progress=False)


@pytest.mark.parametrize(("name", "expected"), [("cedar", CEDAR), ("bhsig260-hindi", HINDI)])
def test_eers_agree_with_the_reference_figures(lab, real_corpora, name, expected):
    grid = OTSU | {"protocol.references": REFERENCES, "system.angles": [2, 30, 180]}
    rows = lab.run("radon-dtw", real_corpora / name, overrides=grid).summary
    eers = {(row["classifier"], row["angles"], row["references"]): row["eer_fold_pct"] for row in rows}
    for system, figures in expected.items():
        for references, figure in zip(REFERENCES, figures, strict=True):
            tolerance = 3 if references == 1 or system == ("qdf", 180) else 1.5
            assert eers[*system, references] == pytest.approx(figure, abs=tolerance), (system, references)


@pytest.mark.parametrize(
    ("name", "writers", "eers", "writer_eers"),
    [
        ("cedar", "1-15", [8.90, 3.41, 2.28, 2.27], [3.65, 0.95, 0.87, 0.49]),
        ("bhsig260-hindi", "81-95", [4.70, 1.82, 1.75, 0.83], [2.47, 0.98, 1.13, 0.66]),
    ],
)
def test_recommended_with_the_first_releases_settings_keeps_its_rates(
    lab, real_corpora, name, writers, eers, writer_eers
):
    overrides = OTSU | {"system.cues": "basic", "system.C": 0.1, "protocol.train_draws": 1}
    rows = lab.run("recommended", real_corpora / name, writers=writers, overrides=overrides).summary
    assert [row["eer_fold_pct"] for row in rows] == pytest.approx(eers, abs=0.05)
    assert [row["eer_writer_pct"] for row in rows] == pytest.approx(writer_eers, abs=0.05)


@pytest.mark.parametrize(
    ("name", "writers", "protocols", "eers"),
    [
        ("cedar", None, [None, "pairs"], [7.59, 2.89, 2.38, 2.04, 7.00]),
        ("bhsig260-hindi", "81-95", [None], [4.39, 1.53, 1.38, 0.87]),
    ],
)
def test_recommended_keeps_its_accuracy(lab, real_corpora, name, writers, protocols, eers):
    runs = (
        lab.run("recommended", real_corpora / name, writers=writers, protocol=protocol)
        for protocol in protocols
    )
    assert [row["eer_pct"] for results in runs for row in results.summary] == pytest.approx(eers, abs=0.05)


def test_duplicate_files_of_utsig_do_not_stop_a_run(lab, real_corpora):
    results = lab.run("recommended", real_corpora / "utsig", writers="15,86,87")
    duplicates = {"Forgery/Opposite Hand/15/3.tif", "Forgery/Simple/87/13.tif"}
    assert results.complete and duplicates <= {repeat.path for repeat in results.repeats}


def test_mdf_keeps_its_accuracy(lab, real_corpora):
    overrides = OTSU | {"system.features": "emdf"}
    rows = lab.run("mdf", real_corpora / "cedar", overrides=overrides).summary
    expected = [16.95, 18.86, 27.83, 32.14, 25.15, 31.14, 18.24, 20.45, 24.74, 29.41]
    # Settings I and II of each classifier. One signature that changes sides moves a rate by up to 0.23 points.
    assert [row["der_pct"] for row in rows] == pytest.approx(expected, abs=0.5)
