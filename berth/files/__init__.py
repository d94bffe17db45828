"""Reads CSV files as people save them, and writes ones that are safe to open in a spreadsheet."""

from berth.files.changes import Change, read_changes
from berth.files.errors import InputError
from berth.files.machines import MachinesFile, read_machines, write_machines
from berth.files.values import parse_amount, parse_seconds, parse_time
from berth.files.vm_table import Profile, VmTable
from berth.files.vm_types import read_vm_types
from berth.files.vms import read_vms, write_vms
from berth.files.writer import csv_writer

__all__ = [
    "Change",
    "InputError",
    "MachinesFile",
    "Profile",
    "VmTable",
    "csv_writer",
    "parse_amount",
    "parse_seconds",
    "parse_time",
    "read_changes",
    "read_machines",
    "read_vm_types",
    "read_vms",
    "write_machines",
    "write_vms",
]
