"""The scheduler's constants, in one place so that an experiment can vary them."""

from dataclasses import dataclass

MIB = 2**20


@dataclass(frozen=True)
class Settings:
    # Bytes a second at which one task reads its inputs.
    local_rate: float = 160.0 * MIB
    rack_rate: float = 100.0 * MIB
    remote_rate: float = 40.0 * MIB

    # A run that fails is expected to cost this many runs in all.
    failure_cost: float = 3.0

    # The guaranteed part of the cluster's CPU, for a job that names no amount.
    default_share: float = 0.25
    # A job's opportunistic tasks may ask for this many times its guaranteed CPU.
    opportunistic_factor: float = 4.0
    # Of that, those that have not started yet may ask for this many times its guaranteed CPU.
    opportunistic_queue_factor: float = 0.25
    # An opportunistic task that has queued this long is tried on another server.
    opportunistic_patience: float = 10.0

    # A duplicate must be expected to save both this part of the time left and these seconds.
    duplicate_gain: float = 0.25
    duplicate_gain_seconds: float = 2.0
    # A running task is slow at this multiple of its estimate, if its stage has finished tasks.
    slow_factor: float = 2.0
    # The same while the estimate is only the job's own word.
    slow_factor_unrefined: float = 3.0

    # A task is given up once this many servers have died under it: it may be the cause.
    max_losses: int = 10

    # Without allocations, every ready task is dispatched at once as a regular one.
    use_allocations: bool = True
    use_locality: bool = True
    use_correction: bool = True
