"""Compares zones with a folder of files, makes them agree, and writes such a folder."""
