"""Batch jobs over Kafka: the scheduler process, the worker, and the client.

clients --> jobs ---------> schedulers --> task-orders --> workers <-- vm-load
                             ^  ^   |                       |  |
clients <-- job-state <------|--|---+                       |  |
                             |  +------- task-reports <-----+  |
                             +---------- server-load <---------+

Schedulers also sum up `placements` for each worker, in its own `vm-load`.
"""
