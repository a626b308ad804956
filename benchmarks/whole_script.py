"""A short script from start to finish, imports included: `python benchmarks/whole_script.py`."""

import statistics
import tempfile
import time
from pathlib import Path

from harness import child, compile_bytecode
from samples import HEALTH_FORMULA, health

READ = "import sys, pandas; data = pandas.read_csv(sys.argv[1]); formula = sys.argv[2]\n"
SCRIPTS = {
    "dcjax": "import dcjax as dc; print(dc.fit('probit', formula, data))",
    "statsmodels": "import statsmodels.formula.api as smf\n"
    "print(smf.probit(formula, data).fit().summary())",
}

if __name__ == "__main__":
    compile_bytecode()
    seconds = {name: [] for name in SCRIPTS}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "health.csv"
        health(0).to_csv(path)
        for _ in range(10):
            for name, script in SCRIPTS.items():
                started = time.perf_counter()
                child("-c", READ + script, path, HEALTH_FORMULA)
                seconds[name].append(time.perf_counter() - started)
    # The first round fills the file cache, so it is left out.
    ours, theirs = (statistics.median(times[1:]) for times in seconds.values())
    print(f"dcjax {ours:.2f} s, statsmodels {theirs:.2f} s: {ours / theirs:.2f} times its time")
