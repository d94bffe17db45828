"""The reconciler, which commits."""
