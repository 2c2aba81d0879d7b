"""`python -m skerry.testing FIRST [LAST]` runs the core through those seeds."""

import sys
import traceback

from skerry.testing.scenarios import simulate

first, last, failed = int(sys.argv[1]), int(sys.argv[-1]), []
for seed in range(first, last + 1):
    try:
        simulate(seed)
    except Exception:
        traceback.print_exc()
        failed.append(seed)
if failed:
    sys.exit(f"these seeds failed: {failed}")
print(f"seeds {first} to {last} passed")
