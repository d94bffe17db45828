"""What it takes to make a zone agree with a folder."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from schemas.inputs import ConfigChange, InventoryChange, putting
from schemas.model import MachineState

Kind = Literal["setting", "policy", "type", "quota", "machine"]


class Step(NamedTuple):
    """Each side is a Setting, a policy's text, a VmType, a Quota or a Machine, or None."""

    kind: Kind
    name: str
    before: Any
    after: Any
    state: MachineState | None = None
    """That of a new machine."""

    @property
    def action(self) -> Literal["add", "change", "remove"]:
        return "add" if self.before is None else "remove" if self.after is None else "change"

    @property
    def subject(self) -> str:
        return f"{self.kind} {self.name}" if self.name else self.kind

    def record(self) -> InventoryChange | ConfigChange:
        match self.kind, self.after:
            case "setting", setting:
                return ConfigChange("put_setting", name=self.name, value=setting.value)
            case "policy", text:
                return ConfigChange("put_policy", policy=text)
            case "type", None:
                return ConfigChange("remove_type", name=self.name)
            case "type", vm_type:
                return ConfigChange("put_type", vm_type=vm_type)
            case "quota", None:
                return ConfigChange("remove_quota", name=self.name)
            case "quota", quota:
                return ConfigChange("put_quota", quota=quota)
            case _, None:
                return InventoryChange("remove", machine_id=self.name)
        return putting(self.after, self.state)


@dataclass
class Plan:
    zone: str
    is_new: bool = False
    steps: list[Step] = field(default_factory=list)
    unlisted: dict[Kind, list[str]] = field(default_factory=dict)
    """What the zone has and its file lacks. Pruning turns these into steps."""
    cautions: list[str] = field(default_factory=list)
    """Why an operator should be asked first."""
    refusals: list[str] = field(default_factory=list)
    """The steps that the zone would reject, each with its reason."""

    @property
    def differs(self) -> bool:
        return self.is_new or bool(self.steps)
