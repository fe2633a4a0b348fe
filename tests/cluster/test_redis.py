"""A Redis that is reachable but unusable, and another project's Celery settings."""

import pytest

from paraph import ParaphError
from paraph.orchestrator.execution import celery_executor
from tests.commands import wait_for_exit, wait_until

pytestmark = pytest.mark.slow


def test_old_redis_is_rejected_with_its_version(cluster, monkeypatch):
    monkeypatch.setattr(celery_executor, "MIN_REDIS_VERSION", (999, 0))
    version = cluster.redis.info()["redis_version"]
    with pytest.raises(ParaphError, match=f"is version {version}. Paraph needs 999.0 or later"):
        celery_executor.CeleryExecutor(cluster.broker).check_broker()


def test_full_redis_is_reported_and_celery_environment_variables_are_ignored(cluster):
    cluster.shell.env |= {f"CELERY_BROKER_{name}": "memory://" for name in ("URL", "READ_URL", "WRITE_URL")}
    cluster.shell.env |= {
        f"CELERY_{name}": "absent" for name in ("RESULT_BACKEND", "LOADER", "CONFIG_MODULE")
    }
    cluster.fault.inject("extract waits")
    worker, client = cluster.start_worker(concurrency=2), cluster.start_run()
    cluster.wait_for_call("extract")
    cluster.redis.config_set("maxmemory", 1)
    try:
        cluster.fault.clear_fault()
        assert "is full" in wait_for_exit(client, status=1).stderr
        assert "is full" in cluster.run("--detach", status=1).stderr
        wait_until(lambda: "maxmemory" in worker.log_path.read_text())
    finally:
        cluster.redis.config_set("maxmemory", 0)
    assert worker.poll() is None, worker.log_path.read_text()
    cluster.retry()
    cluster.assert_matches_local_run()
