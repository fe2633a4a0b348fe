"""An invalid experiment is refused with a message that names the key, the value and the fix."""

import functools
import resource

import pytest

from paraph import InputError, preset
from tests.commands import SMALL_GRID_OPTIONS, wait_for_exit

OVERSIZED_VALUES = {
    "deep array": ("[" * 5000 + "]" * 5000, "nests arrays or tables more than 32 deep"),
    "array that tomllib still parses": ("[" * 200 + "]" * 200, "more than 32 deep"),
    "deep inline table": ("{a=" * 5000 + "1" + "}" * 5000, "more than 32 deep"),
    "long dotted key": ("{" + "a." * 5000 + "a=1}", "more than 32 deep"),
    "long integer": ("9" * 5000, "an integer of more than 100 digits"),
    "long hexadecimal integer": ("0x" + "f" * 5000, "more than 100 digits"),
    "long integer in a list": ("[1, -" + "9" * 5000 + "]", "more than 100 digits"),
}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("protocol.repetitons=2", "protocol.repetitons is not a key. Did you mean 'repetitions'"),
        ("system.angels=2", "angels is not a key of its components. Did you mean 'angles'"),
        ("system.gamma=2", "gamma is not a key of its components"),
        ("system.classifier=lfd", "classifier = 'lfd' is not installed. Did you mean 'ldf'"),
        ("system.classifier=os:system", "'os:system' is not installed"),
        ("system.angles=0", "angles = 0: Input should be greater than or equal to 1"),
        ("system.angles=true", "angles = true: Input should be a valid integer"),
        ("system.angles=100000", "angles = 100000: Input should be less than or equal to 1440"),
        ("system.length=5000", "length = 5000: Input should be less than or equal to 2048"),
        ("system.angles=[]", r"angles = \[\] is empty"),
        ("system.angles=3,3", "asks 2 times for"),
        ("protocol.references=8", "references = 8 is impossible on nine.*largest possible K is 7"),
        ("protocol.references=3,3", "each only once"),
        ("protocol.references=2.5", "references = 2.5: Input should be a valid integer"),
        ("protocol.folds=10", r"10 fold\(s\) need as many writers"),
        ("protocol.kind=independent", "Did you mean 'writer-independent'"),
        pytest.param(f"system.band={list(range(500))}", "multiply to 6,000 systems", id="6,000 systems"),
        ("system.features=emdf", "matcher 'dtw' compares sequences.*Use matcher = 'euclidean'"),
        ("repetitions=2", "write seed=VALUE, protocol.KEY=VALUE"),
        ("system.other.angles=2", "no system is named 'other'"),
        ("seed=x", "seed = 'x' must be an integer"),
    ],
)
def test_error_names_the_invalid_value_and_its_fix(lab, corpus, override, message):
    with pytest.raises(InputError, match=message):
        lab.preview("radon-dtw", corpus, overrides=[override])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("system.matcher=dtw", "matcher has no part in this protocol"),
        ("protocol.setting=V", 'setting = "V": There is no such setting'),
        (
            'protocol.setting={name="a", train_genuin=3}',
            "setting.train_genuin is not a key. Did you mean 'train_genuine'",
        ),
        ("protocol.setting=ii", "can supply no setting. Setting II is skipped"),
    ],
)
def test_invalid_writer_dependent_experiment_is_refused(lab, corpus, override, message):
    with pytest.raises(InputError, match=message):
        lab.preview("mdf", corpus, overrides=[override])


@pytest.mark.parametrize(("value", "message"), OVERSIZED_VALUES.values(), ids=OVERSIZED_VALUES)
def test_oversized_toml_is_refused_in_a_file_and_in_an_override(lab, corpus, tmp_path, value, message):
    path = tmp_path / "oversized.toml"
    path.write_text(f"{preset('radon-dtw')}\nband = {value}\n")
    with pytest.raises(InputError, match=f"^oversized.toml .*{message}"):
        lab.preview(path, corpus)
    with pytest.raises(InputError, match=r"^--set system.band=.{1,80} (nests|has) ") as raised:
        lab.preview("radon-dtw", corpus, overrides=[f"system.band={value}"])
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("value", "message"),
    [(functools.reduce(lambda inner, _: [inner], range(5000), 1), "32 deep"), (10**5000, "100 digits")],
    ids=["deep list", "long integer"],
)
def test_oversized_python_value_is_refused(lab, corpus, value, message):
    with pytest.raises(InputError, match=message):
        lab.preview("radon-dtw", corpus, overrides={"system.band": value})
    with pytest.raises(InputError, match=message):
        lab.preview({"seed": value}, corpus)


def test_grid_past_the_limit_is_refused(lab, corpus):
    with pytest.raises(InputError, match=r"12 systems and more than 83,333 splits.*limits are 1,000,000"):
        lab.preview(
            "radon-dtw", corpus, overrides=["protocol.repetitions=10000", "protocol.references=1,2,3"]
        )


def test_preset_saved_on_windows_has_the_same_keys(lab, corpus, tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(preset("radon-dtw").replace('"ldf"', '"LDF"'), "utf-8-sig", newline="\r\n")
    overrides = ["protocol.references=3", "protocol.repetitions=1", "system.angles=2"]
    expected, actual = (
        lab.preview(experiment, corpus, overrides=overrides, writers="1-3").name
        for experiment in ("radon-dtw", path)
    )
    # A default name ends in a digest of the trials' keys and columns.
    assert actual == expected.replace("radon-dtw", "mine")


def test_command_line_reports_bad_input_and_stores_nothing(shell, corpus, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken.toml").write_text("[protocol\n")
    (tmp_path / "pasted.toml").write_text("[protocol]\nfolds =\u00a03\n", encoding="utf-8")
    run = ["run", "radon-dtw", "--corpus"]
    for arguments, message in [
        ([*run, "empty"], "empty"),
        (["run", "radon", "--corpus", corpus], "Did you mean 'radon-dtw'"),
        (["run", "broken.toml", "--corpus", corpus], "line 1"),
        (["run", "pasted.toml", "--corpus", corpus], "Line 2 has the invisible character U+00A0"),
        ([*run, corpus, "--set", "seed=" + "9" * 5000], "more than 100 digits"),
        ([*run, corpus, *SMALL_GRID_OPTIONS, "--name", "../up"], "'../up' cannot name a run"),
        ([*run, corpus, "--detach"], "PARAPH_BROKER"),
        (["status", "nothing"], "has no run 'nothing'"),
    ]:
        assert message in shell.invoke(*arguments, status=2).stderr
    assert not (tmp_path / ".paraph").exists()


@pytest.mark.slow
def test_full_store_is_reported_and_stays_valid(shell, corpus):
    run = ["run", "radon-dtw", "--corpus", corpus, *SMALL_GRID_OPTIONS, "--no-html", "--jobs", 1]
    shell.invoke(*run, "--out", "expected", "--store", "elsewhere")
    limit_file_size = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (40_000, 40_000))
    client = shell.start(*run, preexec_fn=limit_file_size)
    assert "cannot be written: File too large" in wait_for_exit(client, status=1).stderr
    assert not any((shell.directory / ".paraph/unfinished").iterdir())
    shell.invoke(*run, "--out", "resumed")
    assert shell.read_tables("resumed") == shell.read_tables("expected")
