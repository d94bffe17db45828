"""Questions that change no zone: simulation, comparison, capacity, replay and shadow mode."""
