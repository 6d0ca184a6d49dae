"""Runs every benchmark in turn and prints its table: `python -m benchmarks`.

CIFAR-10 and CIFAR-100 are read from $RECA_SEARCH_DATA. Leave the machine otherwise idle.
"""

import subprocess
import sys

for benchmark in (
    ["steps", "--threads", "1"],
    ["steps", "--threads", "1", "--models", "resnet32", "--rows", "reca", "tuned_peer_reca"],
    ["language", "--train"],
    ["accuracy", "cifar10"],
    ["studies"],
    ["replay"],
    ["analysis"],
    ["fairness"],
):
    print(f"\n## python -m benchmarks.{' '.join(benchmark)}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{benchmark[0]}", *benchmark[1:]], check=True)
