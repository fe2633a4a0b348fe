"""Datasets that have the shapes of real corpora and no images."""

from paraph.shared.records.corpus import Corpus, Sample, Writer
from paraph.workers.protocols.base import Dataset


def build_dataset(writer_count, genuine_count=24, forgery_count=30):
    samples = [
        Sample(path=f"{index}.png", genuine=index < genuine_count, kind="")
        for index in range(genuine_count + forgery_count)
    ]
    writers = [Writer(name=str(index), samples=samples) for index in range(writer_count)]
    return Dataset(Corpus(name="empty", root="", layout="", writers=writers), None, 0)
