"""Count the words in the standard library's source with a pool: python word_count.py"""

import sysconfig
from collections import Counter
from pathlib import Path

import skerry


def count_words(path: Path) -> Counter[bytes]:
    return Counter(path.read_bytes().split())


paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
total: Counter[bytes] = Counter()
with skerry.Pool(memory="1GiB") as pool:
    for counts in pool.map(count_words, paths):
        total.update(counts)
print(f"{total.total():,} words in {len(paths)} files; {total[b'self']:,} of them are 'self'")
