"""A plan with its protocol, from which any process can generate the claims of a split."""

from functools import cached_property

from paraph.shared.records.base import Array
from paraph.shared.records.plan import PlanRecord
from paraph.workers.protocols import AnyProtocol
from paraph.workers.protocols.base import Claims, Dataset, Split


class Plan(PlanRecord):
    """Everything that determines a run's results."""

    protocol: AnyProtocol

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset(self.corpus, self.training, self.seed)

    def generate_split(self, split: int) -> Split:
        """Return the training and test claims of the split with this index."""
        return self.protocol.generate_split(self.dataset, self.get_split_id(split))

    def find_table_columns(self, claims: Claims) -> Array:
        """Return the columns (Q,) of the questioned signatures in the claimed writer's dissimilarity table."""
        random_rows = (claims.owner != claims.writer).nonzero()[0].tolist()
        if not random_rows:
            return claims.sample
        random_forgeries = self.protocol.list_random_forgeries(self.dataset, claims.writer)
        sample_count = len(self.writers[claims.writer].samples)
        column_by_sample = {
            sample_id: column for column, sample_id in enumerate(random_forgeries, sample_count)
        }
        columns = claims.sample.copy()
        columns[random_rows] = [
            column_by_sample[claims.owner[row], claims.sample[row]] for row in random_rows
        ]
        return columns
