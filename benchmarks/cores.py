"""A fit on more and more of the machine's cores."""

import os

from benchmarks import data
from benchmarks.timing import Bench, table


def suite(bench: Bench) -> None:
    counts, rows = [2**power for power in range((os.cpu_count() or 1).bit_length())], []
    for name in data.SHAPES:
        store = data.synthetic(bench.folder, name)
        results = bench.race({str(threads): ("pcastream", store, {"threads": threads}) for threads in counts})
        rows.append([name, *(result.seconds for result in results.values())])
    table("Seconds of a fit, by its threads", ["", *map(str, counts)], rows)
