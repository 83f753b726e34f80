"""The command's entry: one message and an exit status for every failure that a user can mend."""

import gc
import os
import shlex
import sys
import time
import traceback

from colonnade.errors import ExpectedError, out_of_memory


def main() -> None:
    # A rank would spend much of its start, and of its end, looking for cycles among what imports have made.
    gc.set_threshold(20_000)
    from colonnade.cli import dispatch

    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = dispatch(sys.argv[1:])
    except ExpectedError as error:
        status = _report(error)
    except MemoryError as error:
        status = _report(ExpectedError(f"{shlex.join(['colonnade', *sys.argv[1:3]])} {out_of_memory(error)}"))
    except KeyboardInterrupt:
        status = 130
    except Exception:
        from colonnade.experiments.run import launch

        if not launch.launched_size():
            raise
        print(f"rank {launch.launched_rank()} failed:\n{traceback.format_exc()}", file=sys.stderr, flush=True)
        os._exit(1)  # an orderly exit would wait for the other ranks, which wait for this one
    gc.freeze()
    sys.exit(status)


def _report(error: ExpectedError) -> int:
    """Under a launcher, the ranks agree on one message, and the fusion rank shows it."""
    from colonnade.experiments.run import launch
    from colonnade.protocol.wire import Stopped

    if launch.launched_size():
        try:
            world = launch.world()
        except ExpectedError:  # every rank has this trouble, and no way to talk
            if launch.launched_rank():
                time.sleep(3)  # a launcher kills all when one fails, so let the first rank speak
                return error.exit_status
        else:
            try:
                if not world.begun:
                    world.fail(error)
            except ExpectedError as agreed:
                error = agreed
    if isinstance(error, Stopped):
        return 0
    print(f"error: {error}", file=sys.stderr, flush=True)
    return error.exit_status


if __name__ == "__main__":
    main()
