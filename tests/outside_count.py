"""What MPI was really asked to carry: Open MPI's own monitor, or a counter at MPICH's profiling interface."""

import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from conftest import PATIENCE

from colonnade.experiments.run import launch

# Each wrapper writes a line as Open MPI's monitor does, and hands the call on. A count is of bytes.
WRAPPERS = r"""
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void *real(const char *name, long count, int to) {
    static FILE *log;
    if (!log) {
        char path[4096];
        snprintf(path, sizeof path, "%s.%s.prof", getenv("COUNT_TO"), getenv("PMI_RANK"));
        log = fopen(path, "w");
    }
    fprintf(log, "E\t%s\t%d\t%ld bytes\t1 msgs\n", getenv("PMI_RANK"), to, count);
    fflush(log);
    return dlsym(dlopen("libmpi.so.12", RTLD_LAZY | RTLD_NOLOAD), name);
}

#define WRAP(name, Count) \
    int name(void *data, Count count, int type, int to, int tag, int comm, void *request) { \
        int (*send)(void *, Count, int, int, int, int, void *) = real("P" #name, count, to); \
        return send(data, count, type, to, tag, comm, request); \
    }
WRAP(MPI_Isend, int) WRAP(MPI_Isend_c, long) WRAP(MPI_Issend, int) WRAP(MPI_Issend_c, long)
WRAP(MPI_Send, int) WRAP(MPI_Send_c, long) WRAP(MPI_Ssend, int) WRAP(MPI_Ssend_c, long)
"""


def counted_launch(ranks, command, prefix="outside", **options):
    """Run a command on so many ranks. Returns its output, and (sender, receiver, unit) -> what MPI saw."""
    prefix = Path(prefix).absolute()
    if launch.is_open_mpi():
        monitor = {"enable": "2", "enable_output": "3", "filename": str(prefix)}
        before = [
            word for key, value in monitor.items() for word in ("--mca", f"pml_monitoring_{key}", value)
        ]
    else:
        before = ["env", f"LD_PRELOAD={_built(prefix)}", f"COUNT_TO={prefix}"]
    line, environment = launch.command(ranks, [*before, *map(str, command)])
    done = subprocess.run(
        ["timeout", "-k", "5", str(PATIENCE), *line],
        env=environment,
        capture_output=True,
        text=True,
        **options,
    )
    assert done.returncode == 0, done.stderr
    seen = Counter()
    for path in prefix.parent.glob(f"{prefix.name}.*.prof"):
        for words in (line.split() for line in path.read_text().splitlines() if line.startswith("E\t")):
            seen.update({(*words[1:3], "bytes"): int(words[3]), (*words[1:3], "messages"): int(words[5])})
    assert seen, "the outside count saw nothing"
    return done.stdout, seen


def by_pair(rows):
    """The rows of ledger.csv, in the form of that count."""
    counted = Counter()
    for row in rows:
        counted.update(
            {(row["sender"], row["receiver"], unit): int(row[unit]) for unit in ("bytes", "messages")}
        )
    return counted


def _built(prefix):
    if not shutil.which("cc"):
        pytest.skip("counting at MPICH's profiling interface needs a C compiler")
    library = prefix.with_suffix(".so")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl"], input=WRAPPERS.encode(), check=True
    )
    return library
