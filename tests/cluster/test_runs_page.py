"""The Runs page in Flower, in Chromium, on a cluster with real Redis and MinIO."""

import re
import shutil
from contextlib import closing

import pytest
import urllib3
from playwright.sync_api import expect

from tests.cluster.commands import ClusterUpProcess
from tests.cluster.harness import format_overrides
from tests.commands import Shell, wait_until

pytestmark = pytest.mark.slow

PLUG_IN = '''
import os
import time
from pathlib import Path

import numpy as np

import paraph


def read_licence(fault_directory):
    """Fails once if the file `fail` exists, and blocks while the file `wait` does."""
    with (fault_directory / "calls").open("a") as calls:
        print("fit", file=calls)
    while (fault_directory / "wait").exists():
        time.sleep(0.05)
    try:
        (fault_directory / "fail").unlink()
    except FileNotFoundError:
        return
    print("asking <b>licence-server</b>")
    raise ConnectionError("the licence server is <script>busy</script>")


class Licensed(paraph.Classifier):
    def fit(self, vectors, genuine, seed):
        if "FAULT_DIRECTORY" in os.environ:
            read_licence(Path(os.environ["FAULT_DIRECTORY"]))
        return {"centres": np.array([vectors[~genuine].mean(axis=0), vectors[genuine].mean(axis=0)])}

    def decide(self, model, vectors):
        from_forged, from_genuine = np.linalg.norm(vectors - model["centres"][:, None], axis=-1)
        return from_forged - from_genuine
'''
EXPERIMENT = """
seed = 0
[protocol]
kind = "writer-independent"
repetitions = 2
references = 3
[[system]]
features = "radon"
angles = 2
length = 16
classifier = "licensed"
"""


@pytest.fixture(scope="module")
def up(tmp_path_factory, corpus):
    directory = tmp_path_factory.mktemp("runs-page")
    project, fault_directory = directory / "project", directory / "fault"
    for path in (project, fault_directory):
        path.mkdir()
    (project / "mine.py").write_text(PLUG_IN)
    (project / "mine.toml").write_text(EXPERIMENT)
    options, env = ["--workers=1", "--allow-user-code"], {"FAULT_DIRECTORY": str(fault_directory)}
    with closing(ClusterUpProcess(directory / "cluster", *options, env=env)) as up:
        up.fault_directory, up.shell = fault_directory, Shell(project, up.env)
        up.url = f"http://127.0.0.1:{up.ports['flower']}"
        up.run_command = ["run", "mine.toml", "--plug-in", "mine.py", "--corpus", corpus]
        yield up


@pytest.fixture
def page(up, browser):
    """A phone's browser. No page may raise an error or load anything from another host."""
    credentials = {"username": "paraph", "password": up.env["PARAPH_FLOWER_PASSWORD"]}
    viewport = {"width": 360, "height": 800}
    expect.set_options(timeout=120_000)
    with browser.new_context(base_url=up.url, http_credentials=credentials, viewport=viewport) as context:
        context.set_default_timeout(120_000)
        page, errors, urls = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        yield page
    assert not errors
    assert all(url.startswith((up.url, "data:")) for url in urls)


def send_request(up, path, method="GET", authenticated=True, headers=None, **options):
    login = (
        urllib3.make_headers(basic_auth=f"paraph:{up.env['PARAPH_FLOWER_PASSWORD']}") if authenticated else {}
    )
    headers = login | (headers or {})
    return urllib3.request(method, up.url + path, headers=headers, timeout=120, redirect=False, **options)


def count_fit_calls(up):
    return len((up.fault_directory / "calls").read_text().splitlines())


def assert_fits_the_screen(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def test_failed_fold_is_found_read_and_retried_alone_and_gives_the_local_figures(up, page):
    (up.fault_directory / "calls").write_text("")
    (up.fault_directory / "fail").touch()
    up.shell.invoke(*up.run_command, "--name", "story", status=1)
    status = up.shell.get_status("story")
    (failed_fold,) = (fold for fold in status["folds"] if fold["trials"]["failed"])
    first_call_count = count_fit_calls(up)

    page.goto("/")
    page.get_by_label("Toggle navigation").click()
    page.get_by_role("link", name="Runs").click()
    row = page.get_by_role("row").filter(has=page.get_by_role("link", name="story", exact=True))
    expect(row).to_contain_text("5 of 6, 1 failed")
    expect(row).to_contain_text(status["owner"])
    assert_fits_the_screen(page)
    row.get_by_role("link").click()

    expect(page.locator(".fold.done")).to_have_count(5)
    page.get_by_role("link", name="1 failed").click()
    expect(page.locator("#failures summary")).to_contain_text("the licence server is <script>busy</script>")
    expect(page.locator(".traceback")).to_contain_text(re.compile(r'mine\.py", line \d+, in read_licence'))
    expect(page.locator(".output")).to_contain_text("asking <b>licence-server</b>")
    expect(page.locator("#rates")).to_contain_text("From 5 of 6 trials")
    assert_fits_the_screen(page)

    page.get_by_label(f"Retry repetition {failed_fold['repetition']}, fold {failed_fold['fold']}").click()
    expect(page.locator("h1 .state")).to_have_text("done")
    expect(page.locator("#failures")).to_be_empty()
    # The five sound folds made all calls but the failed one, and the retry makes as many as one of them.
    assert count_fit_calls(up) - first_call_count == (first_call_count - 1) / 5

    local_shell = Shell(up.shell.directory)
    local_shell.invoke(*up.run_command, "--out", "../local", "--no-html", "--store", "../store")
    expect(page.locator("#rates td")).to_contain_text(
        f"{float(local_shell.read_rows('../local/summary.csv')[0]['eer_pct']):.2f} "
    )
    page.get_by_role("link", name="Report", exact=True).click()
    expect(page.locator(".answer")).to_contain_text("EER")
    links = [
        page.get_by_role("link", name=name).first.evaluate("link => link.href")
        for name in ("summary.csv", "trials.csv")
    ]
    assert [page.request.get(link).body() for link in links] == local_shell.read_tables("../local")


def test_page_shows_the_workers_task_and_cancels_and_resumes_the_run(up, page):
    (up.fault_directory / "wait").touch()
    try:
        up.shell.invoke(
            *up.run_command,
            "--name",
            "slow",
            "--set",
            "seed=1",
            "--set",
            "protocol.repetitions=8",
            "--detach",
        )
        page.goto("/runs/slow")
        expect(page.locator("#workers")).to_contain_text(re.compile(r"repetition=\d"))
        assert_fits_the_screen(page)
        page.once("dialog", lambda dialog: dialog.dismiss())
        page.get_by_role("button", name="Cancel").click()
        assert up.shell.get_status("slow")["state"] == "unfinished"
        page.once("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator("h1 .state")).to_have_text("cancelled")
        assert up.shell.get_status("slow")["state"] == "cancelled"
        page.get_by_role("button", name="Resume").click()
        expect(page.locator("h1 .state")).to_have_text("unfinished")
    finally:
        (up.fault_directory / "wait").unlink()
    expect(page.locator(".fold.done")).to_have_count(24)


def test_retry_all_resubmits_every_failure(up, page):
    (up.fault_directory / "fail").touch()
    up.shell.invoke(*up.run_command, "--name", "all", "--set", "seed=2", status=1)
    page.goto("/runs/all")
    page.get_by_role("button", name="Retry all that failed").click()
    expect(page.locator("h1 .state")).to_have_text("done")


def test_page_shows_the_problem_of_a_run_without_a_plan(up, page, own_corpus):
    shutil.copy(own_corpus / "synthetic-002/forged/1.png", own_corpus / "synthetic-001/genuine/odd.png")
    up.shell.invoke(*up.run_command[:-1], own_corpus, "--name", "unplanned", status=2)
    page.goto("/runs")
    row = page.get_by_role("row").filter(has=page.get_by_role("link", name="unplanned"))
    expect(row).to_contain_text("No plan yet")
    row.get_by_role("link").click()
    expect(page.locator("h1 .state")).to_have_text("failed")
    expect(page.locator("#failures summary")).to_contain_text("has the same bytes as")
    assert_fits_the_screen(page)
    with page.expect_response(lambda response: response.request.method == "POST") as submission:
        page.get_by_role("button", name="Submit again").click()
    assert submission.value.status == 303
    expect(page.locator("#failures summary")).to_contain_text("has the same bytes as")


def test_page_draws_the_loss_curve_of_a_network(up, page, corpus, tmp_path):
    from safetensors.torch import save_file

    from paraph.workers.networks.resnet import ResNet

    save_file(ResNet((2, 2)).state_dict(), tmp_path / "start.safetensors")
    system = f"system.weights={tmp_path / 'start.safetensors'}", "system.steps=5", "system.unit_px=10"
    overrides = format_overrides(
        *system, 'protocol="pairs"', "protocol.repetitions=1", "protocol.test_writers=2"
    )
    up.shell.invoke("run", "learned", "--corpus", corpus, "--name", "network", *overrides, "--detach")
    page.goto("/runs/network")
    expect(page.locator("#training")).to_contain_text("step 5 of 5")
    expect(page.locator("#training polyline")).to_have_attribute(
        "points", re.compile(r"^20.0,\S+( \S+){3} 100.0,")
    )
    assert_fits_the_screen(page)


@pytest.mark.parametrize("path", ["/runs", "/runs/any", "/runs/any/report/", "/runs/any/logs/0f"])
def test_every_page_needs_the_login(up, path):
    assert send_request(up, path, authenticated=False).status == 401


def test_action_needs_a_post_with_the_login_the_token_and_the_same_origin(up):
    up.shell.invoke(*up.run_command, "--name", "guarded", "--set", "seed=3")
    wait_until(lambda: send_request(up, "/runs/guarded").status == 200)
    response = send_request(up, "/runs/guarded?action=cancel")
    token = re.search(r'name="_xsrf" value="([^"]+)"', response.data.decode())[1]
    cookie = {"Cookie": response.headers["Set-Cookie"].partition(";")[0]}

    def post(query="", headers=cookie, authenticated=True, **fields):
        return send_request(up, f"/runs/guarded{query}", "POST", authenticated, headers, fields=fields)

    assert post(action="cancel").status == 403
    assert post(action="cancel", _xsrf=token, headers={}).status == 403
    assert post(action="cancel", _xsrf=token, headers=cookie | {"Sec-Fetch-Site": "cross-site"}).status == 403
    assert post(action="cancel", _xsrf=token, authenticated=False).status == 401
    assert post(action="delete", _xsrf=token).status == 400
    assert post("?fold=two", action="retry", _xsrf=token).status == 400
    response = post("?fold=9", action="retry", _xsrf=token)
    assert (response.status, "This run has no fold 9" in response.data.decode()) == (409, True)
    assert post(action="retry", _xsrf=token).status == 303


def test_unknown_run_or_file_is_named_in_the_error(up):
    for path in ("/runs/absent", "/runs/absent/report/", "/runs/absent/logs/0f"):
        response = send_request(up, path)
        assert response.status == 404
        assert "no run" in response.data.decode()
