import pandas as pd
import pytest

from paraph.orchestrator.corpus.reading import read_corpus
from paraph.shared.errors import InputError

PLAIN = "path,writer,label\nscans/a.png,007,genuine\nscans/b.png,007,forgery\nscans/c d.png,Zoë,genuine\n"
EXPECTED = [
    ("007", "scans/a.png", "genuine"),
    ("007", "scans/b.png", "forgery"),
    ("Zoë", "scans/c d.png", "genuine"),
]

VARIANTS = {
    "plain": PLAIN,
    "byte-order mark": "\ufeff" + PLAIN,
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "separator hint": "sep=;\n" + PLAIN.replace(",", ";"),
    "windows lines": PLAIN.replace("\n", "\r\n"),
    "old mac lines": PLAIN.replace("\n", "\r"),
    "letter case": PLAIN.replace("path,writer", "Path,WRITER").replace("genuine", "Genuine"),
    "letter case in paths": PLAIN.replace("scans/a.png", "Scans/A.PNG"),
    "empty rows": PLAIN.replace("\n", "\n,,\n\n"),
    "title": 'Signatures; "spring, 2026\n\n' + PLAIN,
    "backslashes": PLAIN.replace("scans/", ".\\scans\\"),
    "spaces": PLAIN.replace(",", " , "),
    "quotes": PLAIN.replace(",007,", ', "007",'),
    "other columns": "".join(f"x,{line},\n" for line in PLAIN.splitlines()),
    "empty cells beyond the header": PLAIN.replace("genuine", "genuine,, "),
    "header twice": PLAIN + "path,writer,label\n",
    "other words": PLAIN.replace("forgery", "Forged"),
}


@pytest.fixture
def read_manifest(create_files):
    root = create_files("scans/a.png", "scans/b.png", "scans/c d.png")

    def write_and_read(text, encoding="utf-8", name="ours.csv"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(text.encode(encoding))
        return read_corpus(root / name)

    return write_and_read


def list_rows(corpus):
    return [
        (writer.name, sample.path, str(sample.label))
        for writer in corpus.writers
        for sample in writer.samples
    ]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_manifest_reads_the_same_however_it_was_saved(read_manifest, variant):
    assert list_rows(read_manifest(VARIANTS[variant])) == EXPECTED


def test_paths_may_be_absolute_or_lead_out_of_the_manifests_directory(read_manifest, tmp_path):
    text = PLAIN.replace("scans/a", f"{tmp_path}/scans/a").replace("\nscans/", "\n../scans/")
    corpus = read_manifest(text, name="lists/ours.csv")
    assert (list_rows(corpus), corpus.root, corpus.name) == (EXPECTED, str(tmp_path), "ours")


def test_a_row_may_give_a_kind_a_page_a_region_and_a_resolution(read_manifest):
    corpus = read_manifest(
        "path;writer;label;Kind;Page;Region;DPI\n"
        "scans/a.png;7;genuine;;2.0;10, 20, 300, 100;299,5\n"
        "scans/a.png;7;forgery;Traced;1;;\n"
        "scans/b.png;7;Opposite Hand;;;;\n"
    )
    assert [(s.name, s.genuine, s.kind, s.counted, s.dpi) for s in corpus.writers[0].samples] == [
        ("scans/a.png page 2 region 10,20,300,100", True, "genuine", True, 299.5),
        ("scans/a.png page 1", False, "traced", True, None),
        ("scans/b.png", True, "opposite-hand", False, None),
    ]


def test_a_dataframe_reads_like_its_csv_file(read_manifest, tmp_path, monkeypatch):
    read_manifest("Path,writer,label,page\nscans/a.png,7,genuine,\n,,,\nscans/b.png,7,forgery,2\n")
    monkeypatch.chdir(tmp_path)
    frame = pd.read_csv("ours.csv")
    corpus = read_corpus(frame)
    assert (corpus.name, list_rows(corpus)) == (
        "scans",
        [("7", "a.png", "genuine"), ("7", "b.png", "forgery")],
    )
    assert [sample.page for sample in corpus.writers[0].samples] == [None, 2]
    with pytest.raises(InputError, match="DataFrame, row 0: the label '1' is not known"):
        read_corpus(frame.assign(label=1))
    with pytest.raises(InputError, match="no column named writer"):
        read_corpus(frame.drop(columns="writer"))


def test_writers_7_and_007_stay_apart_with_a_note(read_manifest):
    corpus = read_manifest(PLAIN.replace("Zoë", "7"))
    assert len(corpus.writers) == 2 and "007 and 7" in corpus.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN.replace("forgery", "1"), "line 3: the label '1' is not known"),
        ("Title\n" + PLAIN.replace("Zoë", ""), "line 5: the column writer is empty"),
        (PLAIN.replace("writer", "author"), "no column named writer"),
        (PLAIN.replace("label", "label,Path"), "two columns are named path"),
        ("path,writer,label,page\na.png,7,genuine,0", "line 2: the page '0' must be an integer from 1"),
        ("path,writer,label,region\na.png,7,genuine,north", "line 2: the region 'north' must be left, top"),
        ("path,writer,label,dpi\na.png,7,genuine,nan", "line 2: the dpi 'nan' must be a number"),
        (PLAIN.replace("007,forgery", "zoë,forgery"), "'Zoë' differs from 'zoë' only in letter case"),
        (PLAIN.replace("007,genuine", '007,genuine,"smudged'), "line 2: .* quotation mark"),
        ("path,writer,label,role\na.png,7,genuine,nurse", "line 2: the role 'nurse' is not known"),
        ("path,writer,label,role\na.png,7,forgery,reference", "line 2: a reference must be genuine"),
        ("path,writer,label,role\na.png,7,genuine,train\nb.png,7,genuine,test", "line 3: only some rows"),
        ("path,writer,label,fold\na.png,7,genuine,1\nb.png,7,genuine,2", "line 3: writer 7 has another fold"),
        ("path,writer,label,fold\na.png,7,genuine,1\nb.png,8,genuine,", "line 3: the fold is empty"),
        ("path,writer,label,fold\na.png,7,genuine,1.5", "line 2: the fold '1.5' must be an integer"),
        ("path,label,writer\na.png,genuine,Smith, Anna", "line 2: 'Anna' lies beyond the header's 3 columns"),
        ("path,writer,label\n", "lists no files"),
    ],
)
def test_a_faulty_manifest_is_refused_with_the_location_and_the_value(read_manifest, text, message):
    with pytest.raises(InputError, match=message):
        read_manifest(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_with_the_fix(read_manifest, encoding):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read_manifest(PLAIN, encoding)
