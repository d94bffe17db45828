"""The four stages of job.toml. A task writes into its working folder, and reads its parents'."""

import json
import re
import sys
import sysconfig
import zlib
from collections import Counter
from pathlib import Path


def extract(index: str, count: str) -> None:
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    with open("words.txt", "w") as words:
        for source in sources[int(index) :: int(count)]:
            print(*re.findall("[a-z]+", source.read_text("latin-1").lower()), file=words)


def partition(folder: str, parts: str) -> None:
    counts = Counter(Path(folder, "words.txt").read_text().split())
    for part in range(int(parts)):
        own = {w: n for w, n in counts.items() if zlib.crc32(w.encode()) % int(parts) == part}
        Path(f"{part}.json").write_text(json.dumps(own))


def aggregate(folder: str, part: str) -> None:
    Path("counts.json").write_text(json.dumps(total_of(folder, f"*/{part}.json")))


def top(folder: str) -> None:
    counts = total_of(folder, "*/counts.json")
    print(f"{counts.total()} words, {len(counts)} distinct")
    for word, count in sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:10]:
        print(count, word)


def total_of(folder: str, pattern: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for path in Path(folder).glob(pattern):
        counts.update(json.loads(path.read_text()))
    return counts


if __name__ == "__main__":
    stages = {stage.__name__: stage for stage in (extract, partition, aggregate, top)}
    stages[sys.argv[1]](*sys.argv[2:])
