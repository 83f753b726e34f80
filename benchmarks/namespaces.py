"""The main job across two hosts over TCP, and the interface's count of bytes beside the ledger's.

The hosts are two network namespaces joined by a virtual cable, so this needs root, iproute2 and MPICH.
The fusion rank is on one host and the four agents on the other, so every frame of the star crosses.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from colonnade.experiments.run import launch
from colonnade.experiments.store.folder import RunFolder

HOSTS = {f"colonnade{os.getpid()}{side}": f"10.201.0.{number}" for number, side in enumerate("ab", 1)}
CABLE = "cable"
# Stands in for ssh. Its own host name keeps MPICH from taking the other side's ranks for local ones.
REMOTE_SHELL = """#!/bin/sh
[ "$1" = -x ] && shift
case $1 in {cases} esac
shift
exec ip netns exec $space unshare --uts --ipc sh -c "hostname $space; $*"
"""


def ip(words: str) -> str:
    return subprocess.run(["ip", *words.split()], check=True, capture_output=True, text=True).stdout


@contextmanager
def two_hosts() -> Iterator[None]:
    first, second = HOSTS
    try:
        for space in HOSTS:
            ip(f"netns add {space}")
        ip(f"link add {CABLE} netns {first} type veth peer name {CABLE} netns {second}")
        for space, address in HOSTS.items():
            # One segment a packet, as on a real cable: the kernel would otherwise count 64 kB as one.
            ip(f"-n {space} link set {CABLE} gso_max_segs 1 addrgenmode none")
            ip(f"-n {space} address add {address}/24 dev {CABLE}")
            ip(f"-n {space} link set {CABLE} up")
            ip(f"-n {space} link set lo up")
        yield
    finally:
        for space in HOSTS:
            subprocess.run(["ip", "netns", "delete", space], check=False)


def counted() -> tuple[int, int]:
    """Bytes and packets on the cable so far, both ways."""
    counts = json.loads(ip(f"-n {next(iter(HOSTS))} -s -j link show {CABLE}"))[0]["stats64"]
    return counts["rx"]["bytes"] + counts["tx"]["bytes"], counts["rx"]["packets"] + counts["tx"]["packets"]


def measure(arguments: list[str], scratch: Path) -> tuple[int, int, int, int]:
    """The ledger's bytes and frames, and the cable's bytes and packets."""
    (first, here), (_, there) = HOSTS.items()
    shell, out = scratch / "remote-shell", Path(tempfile.mkdtemp(dir=scratch))
    shell.write_text(
        REMOTE_SHELL.format(cases=" ".join(f"{at}) space={name};;" for name, at in HOSTS.items()))
    )
    shell.chmod(0o755)
    placing = [
        "-launcher-exec",
        str(shell),
        *f"-launcher ssh -localhost {here} -hosts {here}:1,{there}:4".split(),
    ]
    program = [sys.executable, "-m", "colonnade", "run", *arguments, "--out", str(out)]
    line, environment = launch.command(5, [*placing, *program])
    environment |= {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": CABLE}
    before = counted()
    quiet = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    done = subprocess.run(["timeout", "600", "ip", "netns", "exec", first, *line], env=environment, **quiet)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    size, packets = (now - then for now, then in zip(counted(), before, strict=True))
    entries = RunFolder(out).ledger()
    return sum(entry.bytes for entry in entries), sum(entry.messages for entry in entries), size, packets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with california_housing.csv")
    table = [
        str(parser.parse_args().data.resolve() / "california_housing.csv"),
        "--target=median_house_value",
    ]
    jobs = (
        "--protocol icoa --alpha 10",
        "--protocol icoa --alpha 10 --no-monitor",
        "--protocol frugal --budget 20kB --no-monitor --test-size 0",
        "--protocol averaging --no-monitor --test-size 0",
    )
    print("| Run | Ledger bytes | Frames | Interface bytes | Packets | Ratio |\n|---|--:|--:|--:|--:|--:|")
    with two_hosts(), tempfile.TemporaryDirectory() as scratch:
        for job in jobs:
            counts = measure([*table, "--agents=4", *job.split()], Path(scratch))
            cells = " | ".join(f"{count:,}" for count in counts)
            print(f"| `{job}` | {cells} | {counts[2] / counts[0]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
