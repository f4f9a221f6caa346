"""Run any number of simulation seeds: ``nox -s simulate -- --count 20000``."""

import argparse
import collections
import gc
import os
import signal
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor

import attrs

from .seeds import SCENARIOS, scenario_of, simulate

CPU_LIMIT = 20  # seconds for one seed, since a busy loop would stop the virtual clock
TRACEBACKS = 5  # Later failures get one line each.


def prepare():
    def give_up(*_):
        raise TimeoutError(f"the seed has used {CPU_LIMIT} s of CPU")

    if hasattr(signal, "setitimer"):
        signal.signal(signal.SIGPROF, give_up)
    gc.freeze()
    gc.disable()  # One collection after each seed costs less than many during it.


@attrs.define
class Result:
    cost: float = 0.0  # seconds of CPU
    digest: int = 0
    tally: dict = attrs.Factory(dict)
    failure: str | None = None
    account: str = ""  # the steps, after the traceback of any failure


def attempt(seed):
    began = time.process_time()
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_PROF, CPU_LIMIT)
    try:
        stage = simulate(seed)
        result = Result(digest=stage.digest, tally=stage.tally, account="\n".join(stage.log))
    except Exception as error:  # noqa: BLE001 (it is reported, and the other seeds go on)
        cause = error
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        steps = "".join(getattr(error, "__notes__", ())) if cause is not error else ""
        account = "".join(traceback.format_exception(cause)) + steps
        result = Result(failure=repr(cause)[:200], account=account)
    gc.collect()
    result.cost = time.process_time() - began
    return result


def choose_seeds():
    names = sorted({scenario.__name__.lower() for scenario in SCENARIOS})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=None, help="the first seed, or the only one")
    parser.add_argument("--count", type=int, help="default: 1 with --seed, otherwise 1000")
    parser.add_argument("--only", choices=names, help="skip the seeds of the other scenarios")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()
    first = args.seed or 0
    seeds = range(first, first + (args.count or (1000 if args.seed is None else 1)))
    seeds = [seed for seed in seeds if args.only in (None, scenario_of(seed).__name__.lower())]
    if not seeds:
        parser.error("that leaves no seed to run")
    return seeds, min(args.jobs, len(seeds))


def main():
    seeds, jobs = choose_seeds()
    failed, total, costs = [], collections.Counter(), collections.defaultdict(list)
    digest = 0
    with ProcessPoolExecutor(jobs, initializer=prepare) as pool:
        results = zip(seeds, pool.map(attempt, seeds, chunksize=10), strict=True)
        for done, (seed, result) in enumerate(results, 1):
            name = scenario_of(seed).__name__.lower()
            total.update(result.tally)
            costs[name].append(result.cost)
            digest ^= result.digest
            if result.failure:
                failed.append(seed)
                print(f"seed {seed} ({name}) failed: {result.failure}", flush=True)
            if len(seeds) == 1 or (result.failure and len(failed) <= TRACEBACKS):
                print(result.account, file=sys.stderr, flush=True)
            if done % 1000 == 0:
                print(f"{done} seeds done, {len(failed)} failed", flush=True)
    for what, count in sorted(total.items()):
        print(f"{count:12,} {what}")
    costs["all"] = [cost for each in costs.values() for cost in each]
    for name, each in costs.items():
        print(f"{len(each):12,} seeds, {sum(each) / len(each):.3f} s of CPU each: {name}")
    print(f"digest of all datagrams: {digest:08x}")
    print(f"{len(seeds) - len(failed)} of {len(seeds)} seeds passed; failed: {failed or 'none'}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
