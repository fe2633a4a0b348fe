"""Locates a server's executable: on PATH, or else installed once from the conda-forge channel."""

import asyncio
import fcntl
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from paraph.shared.errors import ClusterError


@dataclass(frozen=True)
class Program:
    """An executable, and the conda-forge package that provides it."""

    name: str
    package: str

    def find_executable(self) -> Path:
        """Return the executable's path. Install the package into the user's cache if it is not on PATH."""
        executable = shutil.which(self.name)
        if executable:
            return Path(executable)
        cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "paraph"
        prefix = cache_directory / self.package
        if not (prefix / "installed").exists():
            try:
                self._install_with_lock(prefix)
            except Exception as error:  # rattler's exceptions have no common base class.
                raise ClusterError(
                    f"{self.name} is not on PATH, and {self.package} cannot be installed from conda-forge "
                    f"into {prefix} ({str(error).strip()}). Install it, and put it on PATH."
                ) from None
        return prefix / "bin" / self.name

    def _install_with_lock(self, prefix: Path) -> None:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        # conda packages embed their prefix, so they cannot be installed elsewhere and renamed atomically.
        with prefix.with_suffix(".lock").open("w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            if not (prefix / "installed").exists():
                print(f"Installing {self.package} from conda-forge into {prefix}, once.", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(self._install_package(prefix))
                (prefix / "installed").touch()

    async def _install_package(self, prefix: Path) -> None:
        from rattler import VirtualPackage, install, solve

        records = await solve(["conda-forge"], [self.package], virtual_packages=VirtualPackage.detect())
        await install(records, prefix, show_progress=False)


REDIS = Program("redis-server", "redis-server")
MINIO = Program("minio", "minio-server")
