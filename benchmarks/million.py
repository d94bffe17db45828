"""What a VM costs in the simulator at 1,000,000 machines, against 100,000. It needs 12 GB."""

import gc

from benchmarks.engine import ROUNDS, Churn
from benchmarks.report import figure, target


def main() -> None:
    gc.disable()
    large, huge = Churn(100_000), Churn(1_000_000)
    for _ in range(ROUNDS):
        for churn in (large, huge):
            churn.round()
    micros = f"{large.micros():.1f} µs, {huge.micros():.1f} µs"
    figure("a VM's create and delete: 100,000 machines, 1,000,000", micros)
    target("1,000,000 machines against 100,000", huge.micros() / large.micros(), most=2)


if __name__ == "__main__":
    main()
