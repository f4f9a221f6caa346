"""Run any number of simulation seeds: ``nox -s simulate -- --count 10000``."""

import argparse
import os
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor

from .schedule import simulate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=None, help="the first seed, or the only one")
    parser.add_argument("--count", type=int, help="default: 1 with --seed, otherwise 1000")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()
    first = args.seed or 0
    seeds = range(first, first + (args.count or (1000 if args.seed is None else 1)))
    failed = []
    with ProcessPoolExecutor(min(args.jobs, len(seeds))) as pool:
        for seed, future in [(seed, pool.submit(simulate, seed)) for seed in seeds]:
            if error := future.exception():
                failed.append(seed)
                print(f"seed {seed} failed:", flush=True)
                traceback.print_exception(error.__cause__ or error)
    print(f"{len(seeds) - len(failed)} of {len(seeds)} seeds passed; failed: {failed or 'none'}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
