"""Each preset keeps its accuracy. A rate that falls is as suspect as one that rises, so both fail."""

import pytest

from paraph import Lab, draw_corpus

pytestmark = pytest.mark.slow

FOLDS = {"protocol.repetitions": 2, "protocol.references": [1, 5]}
SETTING = {"name": "few", "train_genuine": 6, "test_genuine": 4, "train_forgeries": 4, "test_forgeries": 6}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("accuracy")
    draw_corpus(path / "corpus", writers=18, genuine=10, forgeries=10, size=(300, 140))
    return path


@pytest.mark.parametrize(
    ("preset", "overrides", "eers", "ders"),
    [
        ("recommended", FOLDS, [9.4, 4.4], [10.5, 6.0]),
        ("radon-dtw", FOLDS | {"system.angles": 30}, [23.5, 10.0, 29.1, 12.2], [25.0, 9.3, 31.0, 12.9]),
        (
            "mdf",
            {"system.features": "emdf", "protocol.setting": SETTING},
            [5.6, 7.2, 7.2, 5.6, 7.2],
            [8.6, 9.7, 10.0, 5.6, 10.6],
        ),
    ],
)
def test_preset_keeps_its_rates_on_synthetic_signatures(directory, preset, overrides, eers, ders):
    rows = (
        Lab(directory / "store", jobs=1, progress=False)
        .run(preset, directory / "corpus", overrides=overrides)
        .summary
    )
    # One signature that changes sides moves a rate by up to 0.7 points.
    assert [row["eer_pct"] for row in rows] == pytest.approx(eers, abs=1)
    assert [row["der_pct"] for row in rows] == pytest.approx(ders, abs=1)
