"""`python -m benchmarks [NAME...]` runs the headline benchmarks, or those named, one at a time."""

import subprocess
import sys

HEADLINES = ("codec", "engine", "mixed", "hardware", "pipeline", "memory", "audit")

if __name__ == "__main__":
    for name in sys.argv[1:] or HEADLINES:
        print(name, flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
