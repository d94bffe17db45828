"""Batch scheduling by estimated completion time, after Apollo (Boutin et al., OSDI 2014).

A `ServerQueue` on each server reports its load. A `ClusterView` gathers those reports. One
`JobScheduler` for each job reads the view and sends orders to the queues. None of them does I/O
or reads a clock, so the simulator and the live processes run the same code.
"""
