"""Turns public traces and other tools' listings into Berth's machines and VMs."""

from berth.importers.alibaba_gpu import import_alibaba_gpu
from berth.importers.azure_packing import import_azure_packing

__all__ = ["import_alibaba_gpu", "import_azure_packing"]
