"""Checks a zone's topics against Berth's promises.

Nothing here imports `allocator`, and the arithmetic is written afresh: a check that shared code
with the engine would share its bugs.
"""
