"""What services share: the loop that runs each zone's worker, probes and metrics."""
