"""`python -m skerry.testing FIRST [LAST]` runs the core through those seeds."""

import sys

from skerry.testing.scenarios import simulate

first, last = int(sys.argv[1]), int(sys.argv[-1])
for seed in range(first, last + 1):
    simulate(seed)
print(f"seeds {first} to {last} passed")
