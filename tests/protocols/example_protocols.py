"""Plug-in protocols that the tests run as a notebook cell."""

import paraph
from paraph import Fold
from paraph.workers.protocols.writer_independent import WriterIndependent


class Holdout(paraph.Protocol):
    """Tests the first three writers."""

    references: int | None = 2

    def generate_folds(self, dataset):
        claims = [
            dataset.build_claims(writer, range(self.references or 1))
            for writer in range(len(dataset.writers))
        ]
        yield Fold(claims[3:], claims[:3])


class BuiltInFolds(paraph.Protocol):
    def generate_folds(self, dataset):
        return WriterIndependent(references=[1, 3], repetitions=2, random_forgeries=4).generate_folds(dataset)


class PerWriter(paraph.Protocol):
    has_references = False

    def generate_folds(self, dataset):
        for writer in range(3):
            genuine, forgeries = dataset.list_genuine(writer), dataset.list_forgeries(writer)
            training = dataset.build_claims(writer, questioned=genuine[:5])
            testing = dataset.build_claims(writer, questioned=[*genuine[5:], *forgeries])
            yield Fold(
                [training.add_random_forgeries([(impostor, 0) for impostor in range(3, 9)])], [testing]
            )


class SameWriters(paraph.Protocol):
    shares_writers = True

    def generate_folds(self, dataset):
        writers = range(len(dataset.writers))
        yield Fold(
            training=(dataset.build_claims(writer, [0, 1], [8, 2, 9, 3]) for writer in writers),
            testing=(dataset.build_claims(writer, [0, 1], [4, 5, 10, 11]) for writer in writers),
        )
