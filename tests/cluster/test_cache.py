"""A machine's disk cache, and how much its workers read from the store."""

import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from paraph import InputError
from paraph.shared.store import bundle
from paraph.shared.store.cache import CachedStore, evict_cache_files, get_cache_directory
from paraph.shared.store.directory import DirectoryStore
from tests.cluster.harness import format_overrides
from tests.cluster.proxy import CountingProxy

KEY = "features/a/b.npz"
LAST_VALUE = 10**6 - 1


class CountingStore(DirectoryStore):
    read_count = 0

    def get(self, key):
        self.read_count += 1
        return super().get(key)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    store = CountingStore(tmp_path / "store")
    bundle.save_arrays(store, KEY, {"values": np.arange(LAST_VALUE + 1)})
    return store


def read_last_value(store, scope="first"):
    return bundle.load_arrays(CachedStore(store, scope), KEY)["values"][-1]


def list_cache_files():
    return list(get_cache_directory().iterdir())


def test_concurrent_readers_share_one_fetch_and_another_scope_has_its_own(store):
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(read_last_value, [store] * 16)) == {LAST_VALUE}
    assert store.read_count == 1
    bundle.save_arrays(store, KEY, {"values": np.arange(2)})
    assert read_last_value(store, "second") == 1


def test_damaged_copy_is_fetched_again(store):
    read_last_value(store)
    os.truncate(*list_cache_files(), 1000)
    assert [read_last_value(store), read_last_value(store)] == [LAST_VALUE] * 2
    assert store.read_count == 2


def test_files_are_evicted_when_idle_or_when_the_disk_is_full(store, monkeypatch):
    for scope in "abcde":
        read_last_value(store, scope)
    idle_file = list_cache_files()[0]
    os.utime(idle_file, (0, 0))
    evict_cache_files()
    assert not idle_file.exists()
    assert len(list_cache_files()) == 4
    full_disk = shutil.disk_usage(get_cache_directory())._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full_disk)
    evict_cache_files()
    assert len(list_cache_files()) == 2


def test_directory_that_others_can_read_is_never_used(store):
    directory = get_cache_directory()
    directory.chmod(0o755)
    with pytest.raises(InputError, match="set TMPDIR"):
        get_cache_directory()
    assert read_last_value(store) == LAST_VALUE
    assert not list(directory.iterdir())


@pytest.mark.slow
def test_machine_reads_no_features_and_every_other_object_once(cluster):
    options = format_overrides(
        "protocol.references=3", "protocol.repetitions=6", "system.angles=90", "system.classifier=ldf"
    )
    cluster.run("--detach", *options, experiment="radon-dtw")
    with closing(CountingProxy(cluster.servers.minio.endpoint.port)) as proxy:
        # Without the in-memory cache, each process requests each table many times.
        worker = cluster.start_worker(
            concurrency=2, env={"AWS_ENDPOINT_URL": proxy.url, "PARAPH_CACHE_MIB": "0"}
        )
        cluster.wait_until_idle()
        (cache_directory,) = worker.log_path.parent.glob("paraph-cache-*")
        assert list(cache_directory.iterdir())
        worker.terminate()
        worker.wait()
    assert not list(cache_directory.iterdir())
    assert cluster.shell.get_status("mine")["state"] == "done"

    def sum_sizes(*prefixes):
        return sum(info.size_bytes for prefix in prefixes for info in cluster.store.list(prefix).values())

    required_bytes = sum_sizes("scans/", "measurements/", "plans/", "signatures/", "dissimilarities/")
    assert required_bytes < proxy.sent_bytes < 1.5 * required_bytes < sum_sizes("features/")
