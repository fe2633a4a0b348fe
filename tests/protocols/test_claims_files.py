import csv
import shutil

import numpy as np
import pytest

from paraph import InputError, draw_corpus
from paraph.orchestrator.report.csv_files import write_claims

RADON = {"system.angles": 6, "system.classifier": ["ldf", "qdf"]}
MDF = {"system.features": "mdf", "system.classifier": "ldf", "system.ridge": 1.0}
SEEDED = {"system.features": "mdf", "system.classifier": "rbf-net"}
SVM = {"system.features": "mdf", "system.classifier": "svm-rbf"}
SEVERAL = {"protocol.references": [1, 3], "protocol.random_forgeries": 4}
TWICE = {"protocol.repetitions": 2}
SMALL_SETTING = {
    "name": "=few",
    "train_genuine": 4,
    "test_genuine": 4,
    "train_forgeries": 2,
    "test_forgeries": 4,
}


def format_path(writer, name):
    return f"synthetic-{writer:03}/{'genuine' if name[0] == 'g' else 'forged'}/{name[1:]}.png"


def list_pair_rows(writers, extra_cells=""):
    return [
        f"{format_path(w, 'g1')},{format_path(w, name)}{extra_cells}"
        for w in writers
        for name in ("g2", "g3", "f1", "f2")
    ]


@pytest.fixture
def run(lab, corpus, tmp_path):
    def run_claims_file(*lines, corpus=corpus, **options):
        path = tmp_path / "mine.csv"
        path.write_text("\n".join(lines))
        return lab.run("radon-dtw", corpus, protocol=path, **{"overrides": RADON} | options)

    return run_claims_file


def assert_export_round_trips(lab, directory, preset, corpus, system, changes, protocol=None, **options):
    first = lab.run(preset, corpus, protocol=protocol, overrides=system | changes, **options)
    write_claims(first.plan, directory / "claims.csv")
    replayed = lab.run(preset, corpus, protocol=directory / "claims.csv", overrides=system, **options)
    assert first.complete and first.plan.study != replayed.plan.study
    assert (replayed.trials, replayed.summary) == (first.trials, first.summary)
    return first


@pytest.mark.parametrize(
    ("preset", "system", "protocol", "changes", "eers"),
    [
        ("radon-dtw", RADON, None, TWICE | SEVERAL, [25.9, 13.3, 21.5, 11.5]),
        ("mdf", MDF, None, {"protocol.setting": [SMALL_SETTING]}, [5.6]),
        ("radon-dtw", RADON, "pairs", TWICE, [29.4, 23.6]),
        ("radon-dtw", RADON, "hafemann", TWICE | {"protocol.random_forgeries": 2}, [9.1, 11.5]),
        ("mdf", SVM, "utsig", {"protocol.repetitions": 1}, [3.9]),
        ("radon-dtw", RADON, "dichotomy", TWICE, [17.7, 29.4]),
        ("mdf", SEEDED, "sigcomp2011", {}, [8.3]),
    ],
)
def test_running_the_export_gives_the_same_figures(
    lab, corpus, tmp_path, preset, system, protocol, changes, eers
):
    first = assert_export_round_trips(lab, tmp_path, preset, corpus, system, changes, protocol)
    assert [row["eer_pct"] for row in first.summary] == pytest.approx(eers, abs=2)


def test_an_export_keeps_kinds_odd_names_and_a_training_corpus_with_the_same_names(lab, own_corpus, tmp_path):
    draw_corpus(tmp_path / "other", writers=3, genuine=6, forgeries=6, seed=3)
    odd_directory = (own_corpus / "synthetic-002").rename(own_corpus / '=a|b, "c"')
    for kind, number in (("simple", 1), ("disguised", 2)):
        (odd_directory / kind).mkdir()
        (odd_directory / f"forged/{number}.png").rename(odd_directory / kind / "1.png")
    changes, training = {"protocol.skilled": ["skilled", "disguised"]}, tmp_path / "other"
    first = assert_export_round_trips(
        lab, tmp_path, "radon-dtw", own_corpus, RADON, changes, "sigcomp2011", train_corpus=training
    )
    assert first.trials[0]["forgeries"] == 9 * 8 - 1
    with (tmp_path / "claims.csv").open(newline="") as text:
        assert not any(cell.startswith("=") for row in csv.reader(text) for cell in row)


def test_dichotomy_takes_the_best_of_the_scores_against_single_references(run):
    training = list_pair_rows(range(3, 10), ",train,max")
    rows = [(references, name) for references in (["g1"], ["g2"], ["g1", "g2"]) for name in ("g5", "f5")]
    testing = [
        f"{'|'.join(format_path(1, r) for r in references)},{format_path(1, name)},test,max"
        for references, name in rows
    ]
    for _, scores in run("reference,questioned,role,combine", *training, *testing).iter_scores():
        first_scores, second_scores, combined_scores = scores.score.reshape(3, 2)
        assert not np.allclose(first_scores, second_scores) and combined_scores == pytest.approx(
            np.maximum(first_scores, second_scores)
        )


def test_claims_may_differ_in_their_references_and_hold_one_class_each(run):
    rows = [
        (w, refs, name)
        for w in range(1, 10)
        for refs, name in (("1", "g4"), ("12", "f4"), ("123", "g5"), ("2", "f5"))
    ]
    lines = [
        f"{'|'.join(format_path(w, f'g{n}') for n in refs)},{format_path(w, name)},{'train' if w > 3 else 'test'}"
        for w, refs, name in rows
    ]
    results = run(
        "reference,questioned,split", *lines, overrides=RADON | {"system.classifier": ["ldf", "logistic"]}
    )
    assert [(row["references"], row["genuine"], row["forgeries"]) for row in results.trials] == [
        (1, 6, 6)
    ] * 2
    assert [row["eer_pct"] for row in results.summary] == pytest.approx([100 / 6] * 2)


def test_a_plain_list_of_pairs_trains_on_the_other_writers_or_is_cross_validated(run):
    two_writers, all_writers = (
        run("reference,questioned", *list_pair_rows(range(1, last))) for last in (3, 10)
    )
    assert {claims.writer for claims in two_writers.plan.generate_split(0).training[0]} == set(range(2, 9))
    assert [(row["fold"], row["genuine"], row["forgeries"]) for row in all_writers.trials[:3]] == [
        (f, 6, 6) for f in (1, 2, 3)
    ]
    assert "divided into" in " ".join(all_writers.plan.notes)


def test_paths_labels_and_folds_may_be_typed_in_many_ways(run, corpus):
    clean = run("reference,questioned,fold", *list_pair_rows([1], ",1"), *list_pair_rows([2], ",2"))
    lines = [
        f"{line};{int('forged' in line)}"
        for line in (*list_pair_rows([1], ",0"), *list_pair_rows([2], ",1.0"))
    ]
    lines = [f"{corpus}/{line}".replace(",syn", ",C:\\old\\SYN").replace(",", ";") for line in lines]
    respelled = run("My pairs", "References;Questioned;Fold;Label", *lines)
    assert [[row[key] for key in ("fold", "genuine", "forgeries")] for row in respelled.trials[:2]] == [
        [1, 2, 2],
        [2, 2, 2],
    ]
    assert [s.score.tolist() for _, s in respelled.iter_scores()] == [
        s.score.tolist() for _, s in clean.iter_scores()
    ]


def test_repeated_test_rows_count_once_except_in_an_older_plan(run):
    first, second, genuine, forged = (format_path(1, name) for name in ("g1", "g2", "g3", "f1"))
    rows = ["references,questioned", f"{first}|{second},{genuine}", f"{first}|{second},{forged}"]
    repeated_rows = [rows[1], f"{second}|{first},{forged}", f"{first}|{second},/elsewhere/{forged}"]
    results = run(*rows, *repeated_rows)
    assert results.trials == run(*rows).trials
    assert (
        "3 of its test rows repeat an earlier claim of their split, and are left out" in results.plan.notes[0]
    )

    protocol, dataset = results.plan.protocol, results.plan.dataset
    older_protocol = type(protocol)(**protocol.model_dump(exclude={"drops_repeated_rows"}))
    split = older_protocol.generate_split(dataset, results.plan.splits[0])
    assert sum(len(claims.sample) for claims in split.testing) == 5


def test_claims_of_repeated_or_unchosen_files_are_left_out_and_counted(run, own_corpus):
    shutil.copy(own_corpus / format_path(1, "g1"), own_corpus / format_path(1, "g2"))
    results = run("reference,questioned", *list_pair_rows([1, 9]), corpus=own_corpus, writers="1-8")
    assert (results.trials[0]["genuine"], results.trials[0]["forgeries"]) == (1, 2)
    assert "5 of its claims are left out" in results.plan.notes[0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            f"{format_path(1, 'g5')},{format_path(1, 'f1')},train",
            "forged/1.png is questioned in testing and also trains",
        ),
        (
            f"{format_path(1, 'g2')},{format_path(1, 'f7')},train",
            "genuine/2.png is questioned in testing and also trains",
        ),
        (
            f"{format_path(3, 'g1')},{format_path(1, 'g3')},train",
            "genuine/3.png is questioned in testing and also trains",
        ),
        (f"{format_path(1, 'g1')},{format_path(1, 'g1')},test", "questioned against itself"),
        (f"{format_path(1, 'f1')},{format_path(1, 'g4')},test", "reference .* is not a genuine signature"),
        (f"{format_path(1, 'g1')}|{format_path(2, 'g1')},{format_path(1, 'g4')},test", "files of one writer"),
        (f"{format_path(1, 'g1')},{format_path(1, 'f4')},test,genuine", "has the label 'genuine'"),
        (f"{format_path(1, 'g1')},nowhere.png,test", "nowhere.png is not a signature of nine"),
        (f"{format_path(1, 'g1')},4.png,test", "4.png matches 18 files"),
        (f"{format_path(1, 'g1')},{format_path(1, 'g4')},validate", "line 10: the role 'validate'"),
        (f",{format_path(1, 'g4')},test", "line 10 has no reference"),
        (
            f"{format_path(1, 'g1')},{format_path(1, 'g4')},test,,2",
            "line 10: its repetition or fold is not given",
        ),
        (f"{format_path(1, 'g1')},{format_path(1, 'g4')},train,,,second", "no test rows with name second"),
    ],
)
def test_a_faulty_claim_is_refused_by_name(run, row, message):
    with pytest.raises(InputError, match=f"mine.csv.*{message}"):
        run(
            "reference,questioned,role,label,fold,split",
            *list_pair_rows([1], ",test"),
            *list_pair_rows([3], ",train"),
            row,
        )
