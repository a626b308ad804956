"""A logit of 20 columns: time against rows in memory, and time and memory from Parquet.

    python benchmarks/scale.py linear
    python benchmarks/scale.py parquet [rows]

`parquet` writes a temporary file of 160 bytes a row, so 8 GB for the default of 50 million rows.
"""

import json
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

NAMES = [f"x{at}" for at in range(20)]
FORMULA = "y ~ " + " + ".join(NAMES)
TRUTH = np.linspace(-0.5, 0.5, len(NAMES))
GROUP = 2**20  # rows in a row group, as pyarrow writes them by default


def sample(rows, seed):
    random = np.random.default_rng(seed)
    x = random.standard_normal((len(NAMES), rows))
    y = (TRUTH @ x + random.logistic(size=rows) > 0).astype(np.int8)
    return pd.DataFrame({"y": y, **dict(zip(NAMES, x, strict=True))}, copy=False)


def timed(work):
    """The result, and the seconds on the clock and of the processors."""
    started = np.array([time.perf_counter(), time.process_time()])
    result = work()
    return result, np.array([time.perf_counter(), time.process_time()]) - started


def in_memory(rows):
    """Seconds for each million rows, after compiling."""
    import dcjax as dc

    data = sample(rows, 0)
    runs = [timed(lambda: dc.fit("logit", FORMULA, data).se)[1] for _ in range(4)]
    return [statistics.median(each) * 1e6 / rows for each in zip(*runs[1:], strict=True)]


def streamed(path):
    """The whole fit, with its compiling, and the time that it spent waiting for batches."""
    import dcjax as dc
    from dcjax.data.stream import Stream

    passes, tables = [], Stream.tables
    Stream.tables = lambda self, names: passes.append(names) or tables(self, names)
    fit, seconds = timed(lambda: dc.fit("logit", FORMULA, path))
    assert np.abs((fit.params[NAMES] - TRUTH) / fit.se[NAMES]).max() < 5
    return [*seconds, len(passes), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6]


def decoding(path):
    """One reading of the file by pyarrow alone."""
    return list(
        timed(lambda: sum(map(len, pq.ParquetFile(path, pre_buffer=False).iter_batches(2**18))))[1]
    )


def child(function, argument):
    return json.loads(harness.child(__file__, "--child", function.__name__, json.dumps(argument)))


def linear():
    print("| Rows | Seconds | Seconds per million rows | Of the processors |\n|--:|--:|--:|--:|")
    for rows in (10**5, 10**6, 10**7):
        clock, busy = child(in_memory, rows)
        print(f"| {rows:,} | {clock * rows / 1e6:.3g} | {clock:.3g} | {busy:.3g} |", flush=True)


def parquet(rows=50_000_000):
    rows = int(rows)
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "logit.parquet")
        with pq.ParquetWriter(path, pa.Schema.from_pandas(sample(1, 0), False)) as writer:
            for start in range(0, rows, GROUP):
                part = sample(min(GROUP, rows - start), start)
                writer.write_table(pa.Table.from_pandas(part, preserve_index=False))
        *fit, passes, peak = child(streamed, path)
        fit, decode = np.array([fit, child(decoding, path)]) * 1e6 / rows
    memory = np.array(child(in_memory, min(rows, 10**7)))
    print(f"{rows:,} rows in {passes} passes, with a peak of {peak:.2f} GB in all.\n")
    print("| Per million rows | Seconds | Of the processors |\n|---|--:|--:|")
    for name, (clock, busy) in {
        "The fit in memory": memory,
        "The fit from Parquet": fit,
        "Decoding the file once": decode,
        "The fit less decoding at each pass, over the fit in memory": (fit - passes * decode)
        / memory,
        "The fit less decoding once, over the fit in memory": (fit - decode) / memory,
    }.items():
        print(f"| {name} | {clock:.3g} | {busy:.3g} |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(globals()[sys.argv[2]](json.loads(sys.argv[3]))))
    elif sys.argv[1:2] in (["linear"], ["parquet"]):
        harness.compile_bytecode()
        globals()[sys.argv[1]](*sys.argv[2:])
    else:
        raise SystemExit(__doc__)
