"""CSV through three per-record stages to Parquet: Headrace against the same job by hand, whole process.

Run it from the checkout: python tests/bench/rdd_stages/compare.py [--rows N] [--rounds N]
"""

import argparse
import datetime as dt
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pyarrow import dataset

HERE = Path(__file__).parent


def write_sales(path, rows):
    pick = random.Random(1)
    start = dt.datetime(2025, 1, 1)
    with path.open("w") as file:
        file.write("id,customer,country,sku,quantity,price,discount,at\n")
        for number in range(rows):
            cells = (
                number,
                f"Customer-{pick.randrange(50_000)}" if pick.random() > 0.1 else "",
                pick.choice(("de", "fr", "ch")),
                f"SKU-{pick.randrange(9000):04}",
                pick.randrange(1, 40) if pick.random() > 0.05 else "",
                f"{pick.randrange(1, 100_000) / 100:.2f}",
                pick.choice(("", 0.05, 0.125)),
                f"{start + dt.timedelta(seconds=pick.randrange(365 * 86_400)):%Y-%m-%dT%H:%M:%S}Z",
            )
            file.write(",".join(map(str, cells)) + "\n")


def seconds_of(command, folder):
    environment = os.environ | {"HEADRACE_HOME": str(folder / "home"), "PYSPARK_PYTHON": sys.executable, "TZ": "UTC"}
    began = time.perf_counter()
    result = subprocess.run([sys.executable, *command], cwd=folder, env=environment, capture_output=True, check=False)
    if result.returncode:
        sys.exit(result.stdout.decode() + result.stderr.decode())
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    run = ["-m", "pipeline_exec.cli", "run", HERE / "pipeline.json", "--plugins", HERE / "plugins.py"]
    commands = {
        "by hand": [HERE / "by_hand.py", "sales.csv", "theirs"],
        "Headrace": [*run, "--arg", "input=sales.csv", "--arg", "output=ours"],
    }
    times = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_sales(folder / "sales.csv", options.rows)
        for _ in range(options.rounds):
            for name, command in commands.items():
                times[name].append(seconds_of(command, folder))
        ours, theirs = (dataset.dataset(folder / name).to_table().sort_by("id") for name in ("ours", "theirs"))
    if not ours.num_rows or not ours.equals(theirs.cast(ours.schema)):
        sys.exit("The two outputs differ.")
    print(f"{options.rows:,} rows in, {ours.num_rows:,} equal rows out, on {os.cpu_count()} cores")
    for name, seconds in times.items():
        print(f"{name:9} median {statistics.median(seconds):5.1f} s  ({', '.join(f'{s:.1f}' for s in seconds)})")
    print(f"Headrace is {statistics.median(times['by hand']) / statistics.median(times['Headrace']):.1f}x as fast.")


if __name__ == "__main__":
    main()
