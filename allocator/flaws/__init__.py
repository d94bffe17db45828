"""Finds what is wrong with a zone as it stands. Nothing that Berth decides makes that worse."""
