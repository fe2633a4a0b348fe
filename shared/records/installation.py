"""The code that a process has installed, which a worker publishes so that clients can compare it with a plan."""

from typing import Protocol

from paraph.shared.records.base import Record
from paraph.shared.records.pipeline import CodeVersion, ComponentSpec


class CodeRequirements(Protocol):
    """The code that a plan, or a batch of claims, needs on a worker."""

    @property
    def code(self) -> str: ...
    @property
    def libraries(self) -> dict[str, str]: ...
    @property
    def components(self) -> list[ComponentSpec]: ...


class Installation(Record):
    code: str
    """The digest of Paraph's source."""
    libraries: dict[str, str] = {}  # noqa: RUF012
    torch: str = ""
    plug_ins: dict[str, CodeVersion]
    """By role and name. `version` is empty, because reading a class attribute would import the plug-in."""
    upgrades: tuple[str, ...] = ()
    """A message for each package that changed after the process started. With any, it can work on no plan."""
    allows_user_code: bool = False
    """Whether the process may run the snapshots that come with a plan."""

    def list_differences(self, plan: CodeRequirements) -> list[str]:
        """Return the reasons why this process cannot work on `plan`."""
        if self.upgrades:
            return list(self.upgrades)
        differences = []
        if self.code != plan.code:
            differences.append(f"Paraph's code is {self.code[:8]}, and the plan's is {plan.code[:8]}")
        for library, expected_version in plan.libraries.items():
            if self.libraries.get(library, expected_version) != expected_version:
                differences.append(
                    f"{library} is {self.libraries[library]}, and the plan has {expected_version}"
                )
        for spec in plan.components:
            if spec.torch and spec.torch != self.torch:
                differences.append(f"torch is {self.torch or 'not installed'}, and the plan has {spec.torch}")
            if spec.code.package:
                differences += self._compare_plugin(spec)
        return differences

    def _compare_plugin(self, spec: ComponentSpec) -> list[str]:
        label = f"{spec.role} {spec.name!r}"
        if spec.code.snapshot:
            return [] if self.allows_user_code else [f"{label} is user code, which needs --allow-user-code"]
        installed = self.plug_ins.get(f"{spec.role} {spec.name}")
        expected = spec.code.model_copy(update={"version": ""})
        return (
            []
            if installed == expected
            else [f"{label} is {installed or 'not installed'}; the plan has {expected}"]
        )
