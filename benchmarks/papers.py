"""The tables and figures of both papers: python -m benchmarks.papers [FOLDER]."""

import sys
from pathlib import Path

from benchmarks import paper_fringes, paper_ghost

if __name__ == "__main__":
    folder = Path(*sys.argv[1:2] or ["figures"])
    folder.mkdir(parents=True, exist_ok=True)
    paper_ghost.main(folder)
    paper_fringes.main(folder)
