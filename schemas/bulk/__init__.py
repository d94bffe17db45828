"""The codec for processes that handle records by the thousand. Importing it loads Numba."""
