"""Every speed benchmark, each in its own process so that the peaks of memory are its own."""

import subprocess
import sys

TOPICS = (
    "ghost",
    "bases",
    "photographs",
    "motion_paths",
    "fringes",
    "interfaces",
    "studies",
    "acquisition",
    "live",
    "dmd",
    "drivers",
    "sessions",
    "files",
)

if __name__ == "__main__":
    runs = [subprocess.run([sys.executable, "-m", f"benchmarks.{topic}"]) for topic in sys.argv[1:] or TOPICS]
    sys.exit(any(run.returncode for run in runs))
