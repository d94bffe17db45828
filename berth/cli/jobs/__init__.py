"""`berth jobs`."""

from berth.cli.jobs.commands import jobs

__all__ = ["jobs"]
