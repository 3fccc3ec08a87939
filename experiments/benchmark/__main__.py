"""fsim_jax beside its peers, on the same data in one run: time cold and warm, peak memory and accuracy.

python experiments/benchmark [search] [smoother] [fit] [process] [features] [models] [reading] [gpu]

With no section named, all run, but gpu only where JAX has one. Peers that are not installed are named and
passed over. R's are found through the Rscript on PATH.
"""

import json
import os
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).parent
SECTIONS = ("search", "smoother", "fit", "process", "features", "models", "reading", "gpu")


def child(*arguments):
    """Each case gets a new process with no compilation cache, so that cold times and memory are its own."""
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    done = subprocess.run(
        [sys.executable, HERE / "cases.py", *arguments], capture_output=True, text=True, env=environment
    )
    if done.returncode:
        print(f"| {' '.join(arguments)} | failed: {done.stderr.strip().splitlines()[-1:]} |")
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]


def main(sections):
    listing = child("list")[0]
    print(f"{listing['device']}; {os.cpu_count()} cores; Python {platform.python_version()}; JAX {version('jax')}")
    for section in sections or [name for name in SECTIONS if name != "gpu" or listing["gpu"]]:
        print(
            f"\n## {section}\n\n| who | work | cold, s | warm, ms | per unit | peak MB | accuracy |\n"
            + "|---" * 7
            + "|"
        )
        for case in listing["cases"][section]:
            for row in child(section, case):
                cells = [row.get(name) for name in ("who", "work", "cold", "warm", "unit", "peak", "accuracy")]
                print(
                    "| "
                    + " | ".join("" if c is None else f"{c:.4g}" if isinstance(c, float) else str(c) for c in cells)
                    + " |",
                    flush=True,
                )


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(f"Unknown sections {sorted(unknown)}; choose among {SECTIONS}.")
    main(sys.argv[1:])
