"""The codec's compiled loops, which take many records at a call. Importing them loads Numba."""
