"""Batch jobs over Kafka: the scheduler process, the worker, and the client.

clients --> jobs ---------> schedulers --> task-orders --> workers <-- placements
                             ^  ^   |                       |  |
clients <-- job-state <------|--|---+                       |  |
                             |  +------- task-reports <-----+  |
                             +---------- server-load <---------+
"""
