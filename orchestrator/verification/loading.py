"""Opens a model file for use, after checking that this installation computes what the model was calibrated on."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from paraph.orchestrator.training.model_file import read_model, unpack_systems
from paraph.shared.errors import InputError, MissingExtraError
from paraph.shared.records.base import select_prefix
from paraph.shared.records.model import MAX_REFERENCES, ModelCard
from paraph.shared.records.pipeline import NO_PACKAGE, ComponentSpec
from paraph.shared.store.bundle import Bundle
from paraph.workers.networks.base import PRETRAINED, PRETRAINED_DIRECTORY
from paraph.workers.registry import REGISTRY
from paraph.workers.verification.probe import find_changed_output

PRETRAINED_MODEL_PATH = PRETRAINED_DIRECTORY / "aligned.model"


@dataclass(frozen=True)
class ModelFile:
    """A model, and the identity of the file that it was read from."""

    stored: Bundle[ModelCard]
    name: str = "a model in memory"
    sha256: str | None = None


def load_model(path: Path) -> ModelFile:
    """Read a model. Raise an InputError if a component is missing or has changed, which voids its thresholds."""
    # A file that happens to have the shipped model's name is the user's own model.
    is_pretrained = str(path) == PRETRAINED and not path.is_file()
    file = PRETRAINED_MODEL_PATH if is_pretrained else path.expanduser()
    model = read_model(file)
    for spec in model.header.components:
        _check_component(path, spec)
    changed_output = find_changed_output(select_prefix("probe", model.arrays), unpack_systems(model))
    if changed_output:
        raise InputError(
            f"{path} no longer gets the {changed_output} that it got from its test scans in training, so its "
            "thresholds do not hold. A plug-in, a file that it reads or a library has changed. "
            "Restore it, or train again."
        )
    return ModelFile(model, str(path), hashlib.sha256(file.read_bytes()).hexdigest())


def check_reference_count(count: int) -> None:
    """Raise an InputError unless a writer can be enrolled with so many references."""
    if not 1 <= count <= MAX_REFERENCES:
        raise InputError(f"{count} references were given. Give between 1 and {MAX_REFERENCES}.")


def _check_component(path: Path, spec: ComponentSpec) -> None:
    try:
        installed = REGISTRY.get_spec(spec.role, spec.name).code
    except MissingExtraError as error:
        raise MissingExtraError(f"The model {path} cannot be used: {error}") from None
    except InputError as error:
        if spec.code.package == NO_PACKAGE:
            remedy = "Give its file with --plug-in, or its class to paraph.register."
        else:
            remedy = f"Install {spec.code.package or 'the Paraph that trained it'}. Here, {error}"
        raise InputError(f"{path} needs {spec.role} {spec.name!r}. {remedy}") from None
    if (installed.package, installed.version) != (spec.code.package, spec.code.version):
        raise InputError(
            f"{path} was trained with {spec.role} {spec.name!r} at {spec.code}, and this is {installed}. "
            "Install that one, or train again."
        )
