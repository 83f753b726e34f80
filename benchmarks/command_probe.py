"""One `colonnade` command, measured from inside each of its ranks. It works with earlier releases too.

Arguments: a folder, and a JSON list of command lines. All but the last only warm the process up, so that
start-up is left out. Each rank writes what it measured of the last into the folder.
"""

import io
import json
import resource
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

import colonnade
from colonnade.cli import dispatch

if __name__ == "__main__":
    for line in json.loads(sys.argv[2]):
        began, used = time.perf_counter(), time.process_time()
        with redirect_stdout(io.StringIO()) as output:
            if status := dispatch(line):
                sys.exit(status)
    measures = {
        "seconds": time.perf_counter() - began,
        "processor": time.process_time() - used,
        "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
        "output": output.getvalue(),
        "package": colonnade.__file__,
    }
    rank = sys.modules["mpi4py.MPI"].COMM_WORLD.rank if "mpi4py.MPI" in sys.modules else 0
    Path(sys.argv[1], f"{rank}.json").write_text(json.dumps(measures))
