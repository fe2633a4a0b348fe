"""Flower, as a user sees it in Chromium."""

import re
import shutil
from contextlib import closing
from http import HTTPStatus

import pytest
import urllib3
from flower.urls import handlers
from playwright.sync_api import expect, sync_playwright

from paraph import draw_corpus
from tests.cluster.commands import ClusterUpProcess
from tests.commands import Shell, wait_until
from tests.faults import FaultInjector

pytestmark = pytest.mark.slow

RUN_NAME = "a-run-with-rather-a-long-name"


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    """A cluster after a run with a writer named <script>, in which one of three systems fails."""
    directory = tmp_path_factory.mktemp("flower")
    corpus = directory / "corpus"
    draw_corpus(corpus, writers=6, genuine=5, forgeries=4)
    next(corpus.glob("*/")).rename(corpus / "<script>")
    fault = FaultInjector(directory / "fault")
    fault.inject("fit raises")
    with closing(ClusterUpProcess(directory / "cluster", "--workers=1", env=fault.env)) as up:
        up.fault, up.shell = fault, Shell(directory, up.env | fault.env)
        up.shell.invoke("run", fault.write_experiment(), "--name", RUN_NAME, "--corpus", corpus, status=1)
        wait_until(lambda: list_tasks(up, "FAILURE") and not list_tasks(up, "STARTED"))
        yield up


@pytest.fixture(scope="module")
def page(up):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=chromium)) as browser,
    ):
        expect.set_options(timeout=30_000)
        yield browser.new_page(
            base_url=format_url(up, ""),
            http_credentials={"username": "paraph", "password": up.env["PARAPH_FLOWER_PASSWORD"]},
            viewport={"width": 1600, "height": 900},
        )


def format_url(up, path):
    return f"http://127.0.0.1:{up.ports['flower']}{path}"


def send_request(up, path, method="GET"):
    headers = urllib3.make_headers(basic_auth=f"paraph:{up.env['PARAPH_FLOWER_PASSWORD']}")
    return urllib3.request(method, format_url(up, path), headers=headers, timeout=30)


def list_tasks(up, state):
    return list(send_request(up, f"/api/tasks?state={state}").json())


def search_tasks(page, query, expected_count):
    page.goto("/tasks")
    page.get_by_role("searchbox").fill(query)
    page.get_by_role("searchbox").press("Enter")
    rows = page.locator("#tasks-table tbody tr", has_text="run=")
    expect(rows).to_have_count(expected_count)
    return rows.all_inner_texts()


def test_each_score_task_shows_its_run_repetition_fold_and_k(up, page):
    rows = search_tasks(
        page, "paraph.score", len(send_request(up, "/api/tasks?taskname=paraph.score").json())
    )
    assert rows and all(f"run={RUN_NAME} repetition=1 fold=1 fold=2 fold=3 K=3 " in row for row in rows), rows
    cells = page.locator("#tasks-table td", has_text="run=")
    assert cells.evaluate_all("cells => cells.every(cell => cell.scrollWidth <= cell.clientWidth)"), (
        "truncated"
    )


def test_failed_trial_is_a_failed_task_with_its_error(page):
    (row,) = search_tasks(page, "state:FAILURE", 1)
    assert "paraph.score" in row and "classifier=centroids" in row
    assert "3 of 3 trials failed (fold=1,2,3)" in row and "told to fail" in row


def test_search_for_one_fold_finds_every_task_that_has_it(page):
    """Each of the three systems has a task."""
    assert all("fold=2 " in row for row in search_tasks(page, "fold=2", 3))


def test_writer_named_script_is_escaped(up, page):
    tasks = send_request(up, "/api/tasks?taskname=paraph.features").json()
    assert sum("writer=<script> " in row for row in search_tasks(page, "paraph.features", len(tasks))) == 2
    page.locator("tr", has_text="<script>").locator("a[href*='/task/']").first.click()
    expect(page.locator("body")).to_contain_text("writer=<script> ", use_inner_text=True)


def test_no_page_shows_a_secret(up, page):
    page.goto("/")
    page.locator("a[href*='/worker/']").first.click()
    page.get_by_role("tab", name="Config").click()
    expect(page.get_by_text("broker_url")).to_be_visible()
    failed_task = list_tasks(up, "FAILURE")[0]
    paths = ["/", "/broker", f"/task/{failed_task}", "/api/workers", "/api/tasks", "/metrics"]
    responses = [send_request(up, path) for path in paths]
    assert {response.status for response in responses} == {HTTPStatus.OK}
    visible_text = page.content() + "".join(response.data.decode() for response in responses)
    assert not [secret for secret in up.secrets if secret in visible_text]


def test_every_page_with_data_requires_the_login(up):
    patterns = [rule[0] if isinstance(rule, tuple) else rule.regex.pattern.rstrip("$") for rule in handlers]
    paths = {re.sub(r"\(.*\)", "x", pattern) for pattern in patterns}
    assert {"/metrics", "/api/tasks"} <= paths
    for path in paths - {"/healthcheck", "/static/x", "/login/?", "/logout", ".*"}:
        statuses = {
            urllib3.request(method, format_url(up, path), timeout=30).status for method in ("GET", "POST")
        }
        assert statuses - {HTTPStatus.METHOD_NOT_ALLOWED} == {HTTPStatus.UNAUTHORIZED}, path


def test_task_api_is_read_only_even_with_the_login(up):
    response = send_request(up, f"/api/task/revoke/{list_tasks(up, 'FAILURE')[0]}", "POST")
    assert response.status == HTTPStatus.FORBIDDEN


def test_tasks_are_restored_after_flower_is_killed(up):
    failed_tasks = list_tasks(up, "FAILURE")

    def is_state_saved():
        files = (file for file in (up.directory / "flower").glob("state*") if "tmp" not in file.name)
        state = b"".join(file.read_bytes() for file in files)
        return b"told to fail" in state and all(task.encode() in state for task in failed_tasks)

    wait_until(is_state_saved)
    up.find_child("flower").kill()
    wait_until(lambda: (up.directory / "flower.log").read_text().count("Flower is at") == 2)
    assert set(list_tasks(up, "FAILURE")) == set(failed_tasks)


def test_flower_does_not_start_without_a_password(up, tmp_path):
    shell = Shell(tmp_path, up.env | {"PARAPH_FLOWER_PASSWORD": ""})
    assert "Set PARAPH_FLOWER_PASSWORD" in shell.invoke("flower", "--folder", tmp_path, status=2).stderr


def test_queue_length_includes_the_shares_of_runs(up):
    up.fault.inject("fit waits")
    options = ["--corpus", "corpus", "--set", "protocol.repetitions=4", "--set", "seed=1", "--detach"]
    up.shell.invoke("run", up.fault.write_experiment(), *options)

    def get_max_queue_length():
        return max(
            queue["messages"] for queue in send_request(up, "/api/queues/length").json()["active_queues"]
        )

    wait_until(lambda: get_max_queue_length() > 1)
