"""Which GPUs this machine has."""

import os
import subprocess
from itertools import takewhile


def visible_devices() -> list[str]:
    """In the words of `CUDA_VISIBLE_DEVICES`, which ends at the first entry that is not valid."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        entries = (entry.strip() for entry in listed.split(","))
        return list(takewhile(lambda e: e.isdigit() or e.startswith(("GPU-", "MIG-")), entries))
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=60)
    except FileNotFoundError:
        return []
    return answer.stdout.split() if answer.returncode == 0 else []
