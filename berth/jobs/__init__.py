"""Batch jobs: the file formats, the simulator, and pictures and explanations of a run."""
