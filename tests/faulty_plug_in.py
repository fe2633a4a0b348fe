"""Components that inject the fault that a cue file names. Without that file they work normally."""

import asyncio
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import paraph


def inject_fault(cue_path: Path, stage: str) -> None:
    """Log the caller's pid, and act on the cue if it names this stage."""
    with (cue_path.parent / f"{stage}.log").open("a") as log:
        print(os.getpid(), file=log)
    with suppress(FileNotFoundError):
        while cue_path.read_text() == f"{stage} waits":
            time.sleep(0.05)
        cue = cue_path.read_text()
        if cue.startswith(f"{stage} sleeps"):
            time.sleep(float(cue.split()[-1]))
        if cue == f"{stage} raises":
            raise RuntimeError("told to fail")
        if cue == f"{stage} kills its worker":
            find_worker_process().kill()
        if cue.startswith(f"{stage} kills"):
            os.kill(os.getpid(), signal.SIGKILL)


def find_worker_process():
    """Return the `paraph worker` above this process. Its forked children have the same command line."""
    ancestors = psutil.Process().parents()
    return [process for process in ancestors if process.cmdline()[1:4] == ["-m", "paraph", "worker"]][-1]


class Rows(paraph.Features):
    cue: str

    def extract(self, mask):
        inject_fault(Path(self.cue), "extract")
        return np.array([band.mean() for band in np.array_split(mask, 6)])


class GpuRows(Rows):
    queue = "gpu"


class Centroids(paraph.Classifier):
    cue: str
    obedient: bool = True

    def fit(self, vectors, genuine, seed):
        if self.obedient:
            inject_fault(Path(self.cue), "fit")
        return {"centres": np.array([vectors[~genuine].mean(axis=0), vectors[genuine].mean(axis=0)])}

    def decide(self, model, vectors):
        forged_distances, genuine_distances = np.linalg.norm(vectors - model["centres"][:, None], axis=-1)
        return forged_distances - genuine_distances


class LargeCentroids(Centroids):
    queue = "large"


class Unruly(Centroids):
    """Performs one of ACTIONS in every `fit`, while the cue file exists."""

    action: str

    def fit(self, vectors, genuine, seed):
        if Path(self.cue).exists():
            ACTIONS[self.action]()
        return super().fit(vectors, genuine, seed)


class Threshold(paraph.Preprocessing):
    def prepare(self, scan):
        rows, columns = np.nonzero(scan.grey < 128)
        grey = scan.grey[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        return paraph.Signature(grey, grey < 128)


def raise_error(error):
    raise error


def start_processes():
    import joblib

    child_pids = set(joblib.Parallel(n_jobs=2)(joblib.delayed(os.getpid)() for _ in range(2)))
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            child_pids.add(pool.apply(os.getpid))
    # Where joblib may not start processes, it raises no error and runs the calls itself.
    assert os.getpid() not in child_pids


def exit_and_leave_fork():
    multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,)).start()
    os._exit(0)


ACTIONS = {
    "exits": lambda: sys.exit(0),
    "interrupts": lambda: raise_error(KeyboardInterrupt),
    "cancels": lambda: raise_error(asyncio.CancelledError),
    "runs out of memory": lambda: raise_error(MemoryError),
    "quits": exit_and_leave_fork,
    "starts processes": start_processes,
}
