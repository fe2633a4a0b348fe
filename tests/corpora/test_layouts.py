import os
import subprocess
import sys

import pytest

from paraph.orchestrator.corpus import directories
from paraph.orchestrator.corpus.reading import read_corpus
from paraph.shared import files
from paraph.shared.errors import InputError
from paraph.shared.records.corpus import Label

# A genuine signature's path and a forgery's, for writer w and sample n.
LAYOUTS = {
    "CEDAR": ("full_org/original_{w}_{n}.png", "full_forg/forgeries_{w}_{n}.png"),
    "CEDAR, renamed": ("genuine/original_{w}_{n}.png", "forged/forgeries_{w}_{n}.png"),
    "CEDAR, oddly renamed": ("echt/original_{w}_{n}.png", "vals/forgeries_{w}_{n}.png"),
    "CEDAR, half renamed": ("real/original_{w}_{n}.png", "forg/forgeries_{w}_{n}.png"),
    "CEDAR, by writer": ("{w}/original_{w}_{n}.png", "{w}/forgeries_{w}_{n}.png"),
    "CEDAR, by named writer": ("signatures_{w}/original_{w}_{n}.png", "signatures_{w}/forgeries_{w}_{n}.png"),
    "CEDAR, by odd writer": ("s{w}/original_{w}_{n}.png", "s{w}/forgeries_{w}_{n}.png"),
    "CEDAR, flat": ("original_{w}_{n}.png", "forgeries_{w}_{n}.png"),
    "CEDAR, flat in a year": ("2004/original_{w}_{n}.png", "2004/forgeries_{w}_{n}.png"),
    "CEDAR, in a year": ("2004/full_org/original_{w}_{n}.png", "2004/full_forg/forgeries_{w}_{n}.png"),
    "BHSig260": ("Hindi/{w:03}/H-S-{w}-G-{n:02}.tif", "Hindi/{w:03}/H-S-{w:03}-F-{n}.tif"),
    "GPDS": ("{w:03}/c-{w:03}-{n:02}.bmp", "{w:03}/cf-{w:03}-{n:02}.jpg"),
    "MCYT-75": ("{w:04}/{w:04}v{n:02}.bmp", "{w:04}/0003_{w:04}f{n:02}.bmp"),
    "UTSig": ("Genuine/{w}/{n}.tif", "Forgery/Skilled/{w}/{n}.tif"),
    "SigComp 2011": ("train/{w:03}/{n:02}_{w:03}.png", "train/{w:03}_forg/{n:02}_0114{w:03}.PNG"),
    "SigComp 2011, sample last": ("test/{w:03}/{w:03}_{n:02}.PNG", "test/{w:03}_forg/0119{w:03}_{n:02}.png"),
    "SigComp 2009": ("NFI-{w:03}{n:02}{w:03}.png", "NFI-099{n:02}{w:03}.png"),
    "NISDCC": ("NISDCC-{w:03}_{w:03}_{n:03}_6g.PNG", "NISDCC-021_{w:03}_{n:03}_6g.PNG"),
    "lab, lettered": ("{w}/genuine/G{n:03}.png", "{w}/forged/F{n:03}.png"),
    "lab": ("{w}/genuine/{n}.png", "{w}/forged/{n}.png"),
    "lab, other words": ("{w}/GENUINE/scan {n}.jpeg", "{w}/Forgeries/scan {n}.TIFF"),
}


def list_paths(layout, prefix="", writers=(2, 10)):
    return [
        prefix + template.format(w=w, n=n)
        for w in writers
        for template in LAYOUTS[layout]
        for n in (1, 2, 10)
    ]


def count_labels(corpus):
    return {
        writer.name: (writer.count_samples(Label.GENUINE), writer.count_samples(Label.FORGERY))
        for writer in corpus.writers
    }


@pytest.mark.parametrize("start", ["downloads/ours", ""])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_recognised_from_its_directory_or_a_parent(create_files, layout, start):
    expected_paths = list_paths(layout, "downloads/ours/")
    corpus = read_corpus(create_files(*expected_paths, "downloads/ours/Thumbs.db") / start)
    prefix = f"{start}/" if start else ""
    assert corpus.layout == layout.split(",")[0]
    assert count_labels(corpus) == {"2": (3, 3), "10": (3, 3)}
    assert [prefix + sample.path for writer in corpus.writers for sample in writer.samples] == expected_paths
    assert ([prefix + path for path in corpus.ignored], corpus.notes) == (["downloads/ours/Thumbs.db"], ())


@pytest.mark.parametrize("second", [None, "GPDS"])
@pytest.mark.parametrize(
    "prefixes", [("a/", "b/"), ("2004/", "2005/"), ("train/x/", "test/x/"), ("", "old/")]
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_two_corpora_under_one_directory_keep_their_writers_apart(create_files, layout, prefixes, second):
    corpus = read_corpus(
        create_files(
            *list_paths(layout, prefixes[0]), *list_paths(second or layout, prefixes[1] + "y/" * bool(second))
        )
    )
    assert list(count_labels(corpus).values()) == [(3, 3)] * 4
    assert "holds 2 corpora" in corpus.notes[0]


def test_hindi_and_bengali_writers_differ_even_in_one_directory(create_files):
    corpus = read_corpus(create_files("001/H-S-1-G-01.tif", "001/B-S-1-G-01.tif"))
    assert list(count_labels(corpus)) == ["Bengali/1", "Hindi/1"]


def test_files_named_for_another_writer_stay_with_their_directory_and_are_reported(create_files):
    corpus = read_corpus(create_files("123/H-S-124-G-01.tif", "123/H-S-124-F-01.tif", "124/H-S-124-G-01.tif"))
    assert count_labels(corpus) == {"123": (1, 1), "124": (1, 0)}
    assert "Named for writer 124 but in the directory of writer 123" in corpus.notes[0]


def test_a_forgery_in_the_genuine_directory_is_reported(create_files):
    corpus = read_corpus(create_files(*list_paths("CEDAR"), "full_org/forgeries_2_9.png"))
    assert count_labels(corpus) == {"2": (3, 4), "10": (3, 3)}
    assert "used as forgery: full_org/forgeries_2_9.png" in corpus.notes[0]


def test_utsig_has_its_authors_skilled_forgeries_and_a_kind_for_each_directory(create_files):
    corpus = read_corpus(
        create_files(*list_paths("UTSig"), "Forgery/Opposite Hand/2/1.tif", "Forgery/Simple/2/1.tif")
    )
    assert (count_labels(corpus)["2"], corpus.ignored, corpus.notes) == ((3, 4), (), ())
    assert {(s.kind, s.genuine, s.label) for s in corpus.writers[0].samples} == {
        ("genuine", True, Label.GENUINE),
        ("skilled", False, Label.FORGERY),
        ("simple", False, Label.FORGERY),
        ("opposite-hand", True, Label.OTHER),
    }


def test_the_test_directory_of_sigcomp_has_the_writers_of_the_training_directory(create_files):
    root = create_files("train/049/01_049.png", "test/049/02_049.png", "train/049_forg/01_0114049.PNG")
    assert count_labels(read_corpus(root)) == {"49": (2, 1)}


def test_the_official_sets_of_sigcomp_are_one_corpus_for_each_language(create_files):
    root = create_files(
        *(
            path
            for language, references in (("Dutch", "Reference(646)"), ("Chinese", "Ref(115)"))
            for path in (
                f"trainingSet/{language}/TrainingSet/Offline Genuine/001_01.PNG",
                f"trainingSet/{language}/TrainingSet/Offline Forgeries/0119001_1.png",
                f"Testdata/{language}/{references}/013/013_01.PNG",
                f"Testdata/{language}/Questioned(1287)/013/01_013.png",
                f"Testdata/{language}/Questioned(1287)/013/01_0113013.PNG",
            )
        )
    )
    corpus = read_corpus(root)
    assert count_labels(corpus) == {
        "Chinese/1": (1, 1),
        "Chinese/13": (2, 1),
        "Dutch/1": (1, 1),
        "Dutch/13": (2, 1),
    }
    assert [(writer.is_training_only, writer.reference_indices) for writer in corpus.writers] == [
        (True, []),
        (False, [1]),
    ] * 2
    assert count_labels(read_corpus(root / "Testdata/Dutch")) == {"13": (2, 1)}


@pytest.mark.parametrize("directory_names", [("UTSig", "UTSig"), ("UTSig/Genuine", "UTSig/Forgery")])
def test_the_flat_utsig_has_its_writers_and_says_what_its_names_do_not(create_files, directory_names):
    names = (
        f"{directory}/C{w:03}{kind}01.PNG"
        for w in (1, 15)
        for directory, kind in zip(directory_names, "GF", strict=True)
    )
    corpus = read_corpus(create_files(*names))
    assert count_labels(corpus) == {"1": (1, 1), "15": (1, 1)} and "opposite-hand" in corpus.notes[0]


def test_4nsigcomp_has_one_writer_and_no_label_is_guessed(create_files):
    names = ("Reference/R001", "Questioned/Q001", "Genuine/G001", "Simulated/S001", "Disguise/D001")
    corpus = read_corpus(create_files(*(f"Set/{name}.png" for name in names)))
    ((writer),) = corpus.writers
    assert [(s.kind, str(s.label)) for s in writer.samples] == [
        *[("genuine", "genuine")] * 2,
        ("disguised", "other"),
        ("unlabelled", "other"),
        ("skilled", "forgery"),
    ]
    assert writer.reference_indices == [1] and "do not say who made them" in corpus.notes[0]


@pytest.mark.parametrize(
    ("writers", "exclude", "expected"),
    [
        ("1-3, 40", [], {"2": (3, 3), "40": (3, 3)}),
        ("010", ["10/forged/2.png"], {"10": (3, 2)}),
        (None, ["10", "*/genuine/1*"], {"2": (1, 3), "40": (1, 3)}),
        ("2", ["2\\forged\\", "1.png"], {"2": (2, 0)}),
    ],
)
def test_writers_can_be_chosen_and_files_excluded(create_files, writers, exclude, expected):
    assert (
        count_labels(read_corpus(create_files(*list_paths("lab", writers=(2, 10, 40))), writers, exclude))
        == expected
    )


def test_a_choice_that_matches_nothing_is_refused(create_files):
    root = create_files(*list_paths("lab"))
    assert read_corpus(root, exclude=[str(root / "2/forged/1.png")]).excluded == ("2/forged/1.png",)
    with pytest.raises(InputError, match=r"no writer '3-9'.* are 2, 10"):
        read_corpus(root, "2,3-9")
    with pytest.raises(InputError, match="--exclude 7/ matches no file"):
        read_corpus(root, exclude=["7/"])


def test_a_directory_of_other_files_is_refused_with_what_it_holds(create_files):
    with pytest.raises(InputError, match=r"Its files: 2 \.fpg, 1 \.txt\..*on-line signatures"):
        read_corpus(create_files("0001/0001v00.fpg", "0001/0001f00.FPG", "notes.txt"))


@pytest.mark.parametrize(
    "path", ["full_org/original_2_3 (1).png", "full_org/original_2_3.jp2", "2/new/1.png"]
)
def test_a_picture_that_is_not_used_gets_a_note(create_files, path):
    corpus = read_corpus(create_files(*list_paths("CEDAR"), path))
    assert corpus.ignored == (path,) and path in corpus.notes[0]


def test_a_misnamed_file_in_a_renamed_cedar_is_not_a_corpus_of_its_own(create_files):
    corpus = read_corpus(create_files(*list_paths("CEDAR, renamed"), "genuine/original_2_3 (1).png"))
    assert count_labels(corpus) == {"2": (3, 3), "10": (3, 3)} and "original_2_3 (1).png" in corpus.notes[0]


def test_a_labs_file_is_its_writers_whatever_it_is_called(create_files):
    corpus = read_corpus(create_files("anna/genuine/1.png", "anna/genuine/2024v1.png", "anna/genuine/2.png"))
    assert count_labels(corpus) == {"anna": (3, 0)}


def test_hidden_files_are_strays(create_files):
    corpus = read_corpus(
        create_files("007/genuine/1.png", "007/genuine/._1.png", "__MACOSX/007/genuine/1.png")
    )
    assert (count_labels(corpus), corpus.ignored) == ({"007": (1, 0)}, ("007/genuine/._1.png", "__MACOSX/"))


def test_links_are_followed_but_not_in_a_cycle(create_files):
    root = create_files("elsewhere/genuine/1.png", "corpus/bob/genuine/1.png")
    (root / "corpus/anna").symlink_to(root / "elsewhere")
    (root / "corpus/bob/up").symlink_to(root)
    corpus = read_corpus(root / "corpus")
    assert (list(count_labels(corpus)), corpus.ignored) == (["anna", "bob"], ("bob/up/",))


@pytest.mark.parametrize(
    ("create_file", "cause"),
    [
        (lambda file: file.symlink_to("gone"), "does not exist"),
        (os.mkfifo, "is not an"),
        (lambda f: f.touch(), "is empty"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(create_files, create_file, cause):
    root = create_files("anna/genuine/1.png")
    create_file(root / "anna/genuine/2.png")
    (unreadable,) = read_corpus(root).unreadable
    assert unreadable.message.startswith(f"anna/genuine/2.png {cause}")


def test_a_missing_or_empty_corpus_is_named(create_files):
    root = create_files("scans/a.png", "scans/list.csv")
    with pytest.raises(InputError, match="nowhere does not exist"):
        read_corpus(root / "nowhere")
    with pytest.raises(InputError, match=r"(?s)scans holds no signatures.*a\.png.*manifest.*list\.csv"):
        read_corpus(root / "scans")


def test_a_corpus_or_a_file_past_a_limit_is_refused(create_files, monkeypatch):
    root = create_files(*list_paths("lab"))
    with (root / list_paths("lab")[0]).open("r+b") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    assert "limit" in read_corpus(root).unreadable[0].message
    monkeypatch.setattr(directories, "MAX_FILES", 5)
    with pytest.raises(InputError, match="limit"):
        read_corpus(root)


@pytest.mark.parametrize(
    ("module", "libraries"),
    [
        ("paraph.orchestrator.corpus.reading", "PIL numba scipy pandas"),
        ("paraph.workers.preprocessing.binarisation", "skimage scipy.ndimage"),
    ],
)
def test_slow_libraries_are_not_imported(module, libraries):
    code = f"import sys, {module}; sys.exit(any(name in sys.modules for name in {libraries.split()}))"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_the_real_corpora_have_their_published_shapes(real_corpora):
    assert list(count_labels(read_corpus(real_corpora / "cedar")).values()) == [(24, 24)] * 55
    hindi = read_corpus(real_corpora / "bhsig260-hindi")
    assert (list(count_labels(hindi).values()), hindi.notes) == ([(24, 30)] * 160, ())
    assert list(count_labels(read_corpus(real_corpora / "utsig")).values()) == [(27, 42)] * 115
