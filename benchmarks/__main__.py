"""Runs every speed benchmark, each in a process of its own.

    CTXBUDGET_DATA=DIR python -m benchmarks [--cliff PATH]

Without DIR, the benchmarks on recorded runs are left out. PATH is the proxy's peer, as in benchmarks/proxy.py.
"""

import os
import subprocess
import sys

ON_RECORDED_RUNS = ("turn", "counting")
BENCHMARKS = {
    "turn": [],
    "counting": [],
    "features": [],
    "wrap": [],
    "startup": [],
    "launch": [],
    "proxy": sys.argv[1:],
    "dsh": [],
    "audit": ["--scale", "1"],
    "usage": ["--scale", "1"],
    "ui": [],
}

if __name__ == "__main__":
    for name, arguments in BENCHMARKS.items():
        if name not in ON_RECORDED_RUNS or "CTXBUDGET_DATA" in os.environ:
            print(f"\n== {name}", flush=True)
            subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)
