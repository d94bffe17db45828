"""The observer: a Faust app that checks each commit again, and keeps figures for each minute.

It shares its checks with the audit, and nothing with `allocator`.
"""
