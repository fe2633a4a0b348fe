"""The settings that come from environment variables. Credentials have no other source."""

import os
import re
from typing import Self

from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    field_validator,
)
from pydantic_core import PydanticCustomError

from paraph.shared.errors import InputError

DEVICE_VARIABLE = "PARAPH_DEVICE"
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    [
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "NUMBA_NUM_THREADS",
    ],
    "1",
) | {"OMP_WAIT_POLICY": "PASSIVE"}
"""For worker processes. Threads under a process pool slow small solves down, and change their last bits.

Training starts a second OpenMP thread, which must sleep while it waits, since other processes may need its core.
"""


class Settings(BaseModel):
    """The `PARAPH_*` and `AWS_*` variables. An empty variable counts as unset."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    store: str = Field(".paraph", validation_alias="PARAPH_STORE")
    broker: SecretStr | None = Field(None, validation_alias="PARAPH_BROKER")
    user_name: str | None = Field(None, max_length=100, validation_alias="PARAPH_USER")
    """The owner of the runs that this process submits. The default is the login name."""
    endpoint: str | None = Field(None, validation_alias="AWS_ENDPOINT_URL")
    access_key: SecretStr | None = Field(None, validation_alias="AWS_ACCESS_KEY_ID")
    secret_key: SecretStr | None = Field(None, validation_alias="AWS_SECRET_ACCESS_KEY")
    session_token: SecretStr | None = Field(None, validation_alias="AWS_SESSION_TOKEN")
    region: str = Field("us-east-1", validation_alias=AliasChoices("AWS_REGION", "AWS_DEFAULT_REGION"))
    """Used if the endpoint's host name contains no region."""
    ca_file: FilePath | None = Field(None, validation_alias="PARAPH_CA_FILE")
    """The certificate authority of a lab's own https:// store and rediss:// broker."""
    cache_mib: int = Field(512, ge=0, validation_alias="PARAPH_CACHE_MIB")
    """The capacity of each worker process's in-memory cache of arrays."""
    lease_seconds: int = Field(60, ge=3, validation_alias="PARAPH_LEASE_SECONDS")
    """How long a worker may be unreachable before its tasks are delivered to another."""
    task_memory_mib: int | None = Field(None, ge=1, validation_alias="PARAPH_TASK_MEMORY_MIB")
    """A task that uses more resident memory is killed, and fails."""
    checkpoint_seconds: float = Field(30, ge=0, validation_alias="PARAPH_CHECKPOINT_SECONDS")
    """The interval between checkpoints of a network's training."""
    device: str = Field("auto", validation_alias=DEVICE_VARIABLE)
    """Where networks run. `auto` is a CUDA GPU if PyTorch can use one, and otherwise the CPU."""
    processes_per_gpu: int = Field(4, ge=1, validation_alias="PARAPH_PROCESSES_PER_GPU")
    """The maximum number of processes that run networks on one GPU, each with its own CUDA context."""

    @field_validator("device")
    @classmethod
    def _check_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9][0-9]*))?", device):
            raise PydanticCustomError("device", "The device must be auto, cpu, cuda, cuda:N or mps")
        return device

    @classmethod
    def from_environment(cls) -> Self:
        """Read the settings, or raise an InputError that names the invalid variable."""
        try:
            return cls.model_validate({name: value for name, value in os.environ.items() if value})
        except ValidationError as error:
            details = error.errors()[0]
            raise InputError(f"{details['loc'][0]}={details['input']}: {details['msg']}.") from None
