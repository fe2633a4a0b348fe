"""The one family of exceptions. Each message names the file or field, the value and the fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class ParaphError(Exception):
    """A problem that the user can fix; the command line shows it without a traceback."""


class InputError(ParaphError):
    """An experiment, corpus, model file or option is wrong."""


class ImageError(InputError):
    """A scan is unreadable, blank or past a limit."""


class NoSignatureError(ImageError):
    """A scan shows print, a pattern or blank paper where handwriting is expected."""


class MissingExtraError(InputError):
    """A component needs an optional dependency that is not installed."""


class NewerFormatError(InputError):
    """A stored object has a newer format than this version reads. The argument names the object."""

    def __str__(self) -> str:
        return f"{self.args[0]} was written by a newer version of Paraph. Upgrade Paraph to open it."


class DamagedRunError(InputError):
    """A run's record or plan cannot be read."""


class UnknownRunError(InputError):
    """The store has no run of that name."""


class NotPlannedError(InputError):
    """A run on a cluster has no plan yet, so it has no trials and no results."""


class OwnershipError(InputError):
    """A run belongs to another person, and `force` was not given."""


class RunDeletedError(ParaphError):
    """Another client deleted a run while it was in use."""


class StoreError(ParaphError):
    """The store refuses to be read or written."""


class StoreUnreachableError(StoreError):
    """The store does not answer, and may later."""


class MissingError(ParaphError):
    """The store has no intact object under a key."""


class ClusterError(ParaphError):
    """The broker or a service cannot be reached or started."""


class BrokerUnreachableError(ClusterError):
    """Redis does not answer, and may later."""


class MismatchError(ParaphError):
    """The code installed here is not the code that a plan or a model was made with."""


class StepError(ParaphError):
    """A step failed for a writer or for some trials, and has recorded that in the store."""


def suggest_choice(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice closest to the unknown `word`, or else lists all `choices`."""
    sorted_choices = sorted(choices)
    close_matches = get_close_matches(word.lower(), sorted_choices, n=1)
    if close_matches:
        return f"Did you mean {close_matches[0]!r}?"
    return f"Choose from: {', '.join(sorted_choices)}."
