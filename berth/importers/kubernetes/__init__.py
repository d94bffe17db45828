"""A Kubernetes cluster's nodes and pods, as kubectl lists them."""

from berth.importers.kubernetes.converting import import_kubernetes

__all__ = ["import_kubernetes"]
