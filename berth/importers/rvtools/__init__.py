"""vSphere's hosts and VMs, as RVTools exports them."""

from berth.importers.rvtools.converting import Choices, import_rvtools

__all__ = ["Choices", "import_rvtools"]
