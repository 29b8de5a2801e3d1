"""Runs every speed benchmark, each in a process of its own.

    CTXBUDGET_DATA=DIR python -m benchmarks [--cliff PATH]

Without DIR, the benchmark on recorded runs is left out. PATH is the proxy's peer, as in benchmarks/proxy.py.
"""

import os
import subprocess
import sys

BENCHMARKS = {"turn": [], "features": [], "startup": [], "proxy": sys.argv[1:], "dsh": [], "audit": ["--scale", "1"]}

if __name__ == "__main__":
    for name, arguments in BENCHMARKS.items():
        if name != "turn" or "CTXBUDGET_DATA" in os.environ:
            print(f"\n== {name}", flush=True)
            subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)
