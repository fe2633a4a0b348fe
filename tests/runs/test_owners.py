"""Runs have owners. Taking, changing, cancelling or deleting another person's run needs --force."""

import getpass
import json
import socket

import pytest

from paraph import InputError
from tests.commands import Shell

GRID = {"protocol.repetitions": 1, "protocol.references": 3, "system.angles": 2}
OPTIONS = [f"--set={key}={value}" for key, value in GRID.items()]


@pytest.fixture
def alice(tmp_path, corpus):
    """The shell of Alice, who has run "first"."""
    shell = Shell(tmp_path, {"PARAPH_USER": "alice"})
    shell.invoke("run", "radon-dtw", "--corpus", corpus, *OPTIONS, "--name", "first")
    return shell


@pytest.fixture
def bob(tmp_path):
    return Shell(tmp_path, {"PARAPH_USER": "bob"})


def test_status_names_the_owner_and_the_host(alice, lab, corpus):
    status = alice.get_status("first")
    assert (status["owner"], status["host"]) == ("alice", socket.gethostname())
    assert f"by alice on {socket.gethostname()}" in alice.invoke("status", "first").stdout
    assert lab.run("radon-dtw", corpus, overrides=GRID).status.owner == getpass.getuser()
    assert [line.split()[1] for line in alice.invoke("status").stdout.splitlines()] == [
        "owner",
        "alice",
        getpass.getuser(),
    ]


@pytest.mark.parametrize("command", ["cancel", "delete"])
def test_only_the_owner_cancels_or_deletes_without_force(alice, bob, lab, command):
    listing = lab.store.list("")
    stderr = bob.invoke(command, "first", status=2).stderr
    assert "first belongs to alice" in stderr and "--force" in stderr
    assert lab.store.list("") == listing
    bob.invoke(command, "first", "--force")
    assert lab.store.list("") != listing


def test_deleting_several_runs_deletes_none_if_one_belongs_to_someone_else(alice, bob, lab, corpus):
    bob.invoke("run", "radon-dtw", "--corpus", corpus, *OPTIONS, "--name", "second")
    bob.invoke("delete", "second", "first", status=2)
    assert lab.runs() == ["first", "second"]
    bob.invoke("delete", "second")
    assert alice.get_status("first")["state"] == "done"


def test_taking_a_name_needs_force_and_the_renamed_run_says_who_took_it(alice, bob, lab, corpus):
    arguments = ["run", "radon-dtw", *OPTIONS, "--set=seed=1", "--name", "first"]
    # The corpus does not exist, so the refusal comes before any of it is read.
    assert "first belongs to alice" in bob.invoke(*arguments, "--corpus", "absent", status=2).stderr
    bob.invoke(*arguments, "--corpus", corpus, "--force")
    (new_name,) = set(lab.runs()) - {"first"}
    assert (lab.status("first").owner, lab.status(new_name).owner) == ("bob", "alice")
    assert "renamed when bob took its name" in alice.invoke("status", new_name).stdout
    alice.invoke("delete", new_name)


def test_two_people_who_give_no_name_each_get_a_run(bob, lab, corpus, tmp_path):
    alice = Shell(tmp_path, {"PARAPH_USER": "alice"})
    for shell in (alice, bob, alice, bob):
        shell.invoke("run", "radon-dtw", "--corpus", corpus, *OPTIONS)
    alices_name, bobs_name = sorted(lab.runs())
    assert bobs_name == f"{alices_name}-bob"
    assert [lab.status(name).owner for name in (alices_name, bobs_name)] == ["alice", "bob"]


def test_anyone_may_retry_but_changing_the_plan_needs_force(alice, bob, lab):
    bob.invoke("retry", "first")
    change = ["retry", "first", "--exclude", "synthetic-002/genuine/1.png"]
    assert "first belongs to alice" in bob.invoke(*change, status=2).stderr
    assert lab.runs() == ["first"]
    bob.invoke(*change, "--force")
    assert lab.status("first").owner == "alice"


def test_python_api_needs_force_too(alice, lab, corpus):
    for operation in (lab.cancel, lab.delete, lambda name: lab.run("radon-dtw", corpus, name=name)):
        with pytest.raises(InputError, match="force=True"):
            operation("first")
    assert lab.delete("first", force=True).object_count


def test_run_of_an_earlier_version_has_no_owner(alice, bob, lab):
    record = json.loads(lab.store.get("runs/first.json"))
    del record["origin"]["user"]
    lab.store.put("runs/first.json", json.dumps(record).encode())
    assert lab.status("first").owner is None
    bob.invoke("delete", "first")
