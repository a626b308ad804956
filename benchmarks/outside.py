"""Time fits in R and gretl by their own clocks, with the data and the packages already loaded.

Neither keeps anything from one fit for the next, so their repeats are on the same sample.
"""

import functools
import os
import struct
import subprocess
import sys

import numpy as np

GRETL_MAGIC = b"gretl_binary_matrix"

R_SCRIPT = """
suppressMessages(library({package}))
columns <- readLines("columns.txt")
input <- file("sample.bin", "rb")
invisible(readBin(input, "raw", {magic}))
shape <- readBin(input, "integer", 2, endian = "little")
read_column <- function(name) readBin(input, "double", shape[1], endian = "little")
data <- as.data.frame(sapply(columns, read_column, simplify = FALSE))
close(input)
{prepare}
for (run in 0:{repeats}) {{
    invisible(gc())
    started <- Sys.time()
    fit <- {fit}
    estimates <- coef(fit)
    errors <- sqrt(diag(vcov(fit)))
    cat("seconds:", as.numeric(Sys.time() - started, units = "secs"), "\\n")
    rm(fit)
}}
cat("estimates:", sprintf("%.17g", estimates[{keep}]), "\\n")
cat("errors:", sprintf("%.17g", errors[{keep}]), "\\n")
"""

GRETL_SCRIPT = """
set verbose off
matrix sample = mread("{folder}/sample.bin")
scalar size = rows(sample)
nulldata size --preserve
{series}
delete sample
{prepare}
loop {repeats} + 1 --quiet
    set stopwatch
    {fit} --quiet
    matrix estimates = $coeff
    matrix errors = $stderr
    printf "seconds: %.9f\\n", $stopwatch
endloop
printf "estimates: %25.17g\\n", estimates[{keep}]'
printf "errors: %25.17g\\n", errors[{keep}]'
"""


def write_sample(data, folder):
    """In gretl's binary format for matrices, which R can read too: text would take far longer."""
    (folder / "columns.txt").write_text("\n".join(data.columns) + "\n")
    with (folder / "sample.bin").open("wb") as file:
        file.write(GRETL_MAGIC + struct.pack("<ii", *data.shape))
        for name in data.columns:
            data[name].to_numpy("<f8").tofile(file)


def _run(command, script, folder):
    """The same record as `harness.measure` gives, without the memory."""
    (folder / command[-1]).write_text(script)
    environment = {key: value for key, value in os.environ.items() if "OPENBLAS_" not in key}
    done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        print(done.stdout, file=sys.stderr)
    done.check_returncode()
    printed = {"seconds": [], "estimates": [], "errors": []}
    for line in done.stdout.splitlines():
        label, _, numbers = line.partition(":")
        if label in printed:
            printed[label] += map(float, numbers.replace("NA", "nan").split())
    first, *repeat = printed["seconds"]
    answer = [printed["estimates"], printed["errors"]]
    return {"first": first, "repeat": repeat, "memory": np.nan, "answer": answer}


def _positions(keep):
    return ", ".join(str(position + 1) for position in keep)


def r(package, fit, keep, prepare=""):
    """`fit` is a call on `data`, and `keep` the coefficients to compare, counted from zero."""
    fill = functools.partial(R_SCRIPT.format, package=package, fit=fit, prepare=prepare)

    def program(folder, repeats):
        script = fill(magic=len(GRETL_MAGIC), repeats=repeats, keep=f"c({_positions(keep)})")
        return _run(["Rscript", "--vanilla", "fit.R"], script, folder)

    return program


def gretl(fit, keep, prepare=""):
    """`fit` is a command, and `keep` the coefficients to compare, counted from zero."""
    fill = functools.partial(
        GRETL_SCRIPT.format, fit=fit, keep=f"{{{_positions(keep)}}}", prepare=prepare
    )

    def program(folder, repeats):
        columns = (folder / "columns.txt").read_text().split()
        series = (f"series {name} = sample[, {at}]" for at, name in enumerate(columns, start=1))
        script = fill(folder=folder, series="\n".join(series), repeats=repeats)
        return _run(["gretlcli", "--english", "--batch", "fit.inp"], script, folder)

    return program
