"""A draft: all that a plan is built from, before any scan is decoded. Any process can build the plan from it."""

from functools import cached_property

from paraph.shared.digests import compute_digest
from paraph.shared.records.base import Record
from paraph.shared.records.plan import Computation, PlanInputs
from paraph.shared.store import paths
from paraph.workers.protocols import AnyProtocol


class FileReference(Record):
    """A user's file of vectors or scores."""

    path: str
    """On the client. Messages name it."""
    digest: str


class Draft(PlanInputs):
    """An expanded experiment, and corpora that still hold their duplicates and undecodable files."""

    protocol: AnyProtocol
    root_key: str
    preparations: tuple[Computation, ...]
    """The `prepare` nodes that identification runs on each decoded scan."""
    files: dict[str, FileReference]
    """By the path that the experiment gives."""
    queues: tuple[str, ...]
    """`cpu`, then the plug-ins' queues. The plan is built by the first whose workers can import the plug-ins."""
    is_for_model: bool = False
    earlier_scans: dict[str, str] = {}  # noqa: RUF012
    """In a retry, the key of each writer's scans in the replaced plan, by the writer's name."""

    @property
    def has_plugin_protocol(self) -> bool:
        """Whether only the client can build the plan. A protocol may read files that no digest covers."""
        return bool(self.protocol.components)

    @cached_property
    def measurements_prefix(self) -> str:
        preparation_keys = [node.key for node in self.preparations]
        return f"{paths.MEASUREMENTS}{compute_digest(self.root_key, preparation_keys)}/"

    @cached_property
    def measurement_keys(self) -> dict[int, str]:
        """The store key of each writer's measurements. A writer whom an earlier plan has identified has none."""
        keys = {}
        for index, writer in enumerate(self.writers):
            if not all(sample.picture for sample in writer.samples):
                labels = [(sample.name, sample.genuine) for sample in writer.samples]
                keys[index] = f"{self.measurements_prefix}{compute_digest(self.contents[index], labels)}.npz"
        return keys

    def list_scan_keys(self, writer: int) -> list[str]:
        """Return the keys of the objects that may hold a writer's scans."""
        key, name = paths.get_scans_key(self, writer), self.writers[writer].name
        return [key, self.earlier_scans[name]] if name in self.earlier_scans else [key]

    def compute_trials_digest(self) -> str:
        """Return a digest of what determines the results, which comments and stray files do not change."""
        return compute_digest(
            self.root_key,
            self.seed,
            self.protocol.model_dump(),
            [corpus.fingerprint for corpus in self.corpora],
            [system.model_dump() for system in self.systems],
            [file.digest for file in self.files.values()],
        )
