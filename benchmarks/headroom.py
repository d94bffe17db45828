"""Fills seeded zones until they refuse, and fences machines: `benchmarks.headroom [SEEDS]`.

The cores placed are compared with those of the same zone without its largest machines, which has no
headroom and is asked for the same VMs.
"""

import random
import sys
from itertools import combinations

from benchmarks.report import figure, target
from tests.promises.support import filled, firm_cores, fleet_of, stranded_by

FEATURES = [(), ("nodes", "devices", "labels"), ("groups", "spot")]
MOST_FAILURES_TRIED = 66


def main(seeds: int = 3, *sizes: int) -> None:
    for machines in sizes or (12, 40, 400):
        for headroom in (1, 2):
            cores, tried, stranded = [], 0, 0
            for seed in range(seeds * len(FEATURES)):
                features = FEATURES[seed % len(FEATURES)]
                fleet = fleet_of(seed, machines, features)
                zone = filled(fleet, seed, features, failover_headroom=headroom)
                by_size = sorted(
                    fleet, key=lambda m: (m.capacity.cpu_millis, m.capacity.memory_bytes)
                )
                rest = [machine for machine in fleet if machine not in by_size[-headroom:]]
                cores.append((firm_cores(zone), firm_cores(filled(rest, seed, features))))
                names = [machine.machine_id for machine in fleet]
                failures = list(combinations(names, headroom))
                random.Random(seed).shuffle(failures)
                for number, failed in enumerate(failures[:MOST_FAILURES_TRIED]):
                    tried += 1
                    stranded += len(stranded_by(zone, failed, in_turn=bool(number % 2)))
            name, shares = f"{machines} machines, headroom {headroom}", [a / b for a, b in cores]
            figure(f"{name}: VMs stranded", f"{stranded} in {tried} failures")
            target(
                f"{name}: cores placed",
                sum(a for a, _ in cores) / sum(b for _, b in cores),
                least=0.97,
            )
            figure(f"{name}: each zone's", " ".join(f"{share:.3f}" for share in shares))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
