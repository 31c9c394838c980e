"""Time each contender in a process of its own, under a memory cap, and check every answer."""

import multiprocessing
import resource
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

MEMORY_CAP = 20 * 2**30
SECONDS = 1.5  # spent on repeats of one contender
OURS = "plumbfit"


class NoAnswer(Exception):
    """A peer is absent, or gave up."""


@dataclass
class Case:
    """`make()` gives the data. Each contender takes them and gives the function to be timed."""

    name: str
    make: Callable
    contenders: dict[str, Callable]
    target: float
    truth: Callable | None = None  # of the data; without it, the peers' answers are the check
    digits: float = 9  # that plumbfit's answer must have


def best_time(run, seconds=SECONDS, patience=np.inf):
    """The first call loads libraries and kernels. It counts only if it far outlasts `patience`."""
    began = time.perf_counter()
    answer = run()
    if (first := time.perf_counter() - began) > 5 * patience:
        return first, answer
    times, began = [], time.perf_counter()
    while (
        not times
        or time.perf_counter() - began < seconds
        or (len(times) < 3 and min(times) < 2 * seconds + 0.2)
    ):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times), answer


def _child(work, pipe):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    warnings.simplefilter("ignore")
    try:
        pipe.send(work())
    except (MemoryError, ImportError, NoAnswer) as error:
        pipe.send(str(error)[:60] if isinstance(error, NoAnswer) else type(error).__name__)


def isolated(work):
    """The result of `work` in a new process, or why there is none as text."""
    # The parent has run no threads, so forking is safe.
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=_child, args=(work, theirs))
    process.start()
    theirs.close()
    try:
        return ours.recv()
    except EOFError:
        return "failed"
    finally:
        process.join()


def in_process(case, prepare):
    return isolated(lambda: prepare(case.make()))


def timed(prepare):
    def measure(data):
        run = prepare(data)
        return run if isinstance(run, tuple) else best_time(run)  # a tuple was timed elsewhere

    return measure


def digits_of(answer, truth):
    answer, truth = np.ravel(answer).astype(float), np.ravel(truth).astype(float)
    return -np.log10(np.linalg.norm(answer - truth) / np.linalg.norm(truth) + 1e-16)


def show(seconds):
    return f"{seconds * 1e3:,.{0 if seconds > 0.1 else 1 if seconds > 0.002 else 3}f}"


def run(cases):
    """Print a Markdown table, and exit with an error if one of plumbfit's answers is wrong."""
    print("| Input | plumbfit, ms | Peers, ms (digits) | Ratio | Target |\n|---|--:|---|--:|--:|")
    wrong = []
    for case in cases:
        results = {
            name: in_process(case, timed(prepare)) for name, prepare in case.contenders.items()
        }
        failed = {name: why for name, why in results.items() if isinstance(why, str)}
        if OURS in failed:
            sys.exit(f"{case.name}: {failed[OURS]}")
        seconds, answer = results.pop(OURS)
        peers = {name: result for name, result in results.items() if name not in failed}
        truths = [in_process(case, case.truth)] if case.truth else [a for _, a in peers.values()]
        truths = [truth for truth in truths if truth is not None]
        if truths and not max(digits_of(answer, truth) for truth in truths) >= case.digits:
            wrong.append(case.name)
        cells = [
            f"{name} {show(time)}"
            + (
                ""
                if found is None
                else f" ({digits_of(found, truths[0] if case.truth else answer):.0f})"
            )
            for name, (time, found) in sorted(peers.items(), key=lambda item: item[1][0])
        ] + [f"{name}: {why}" for name, why in failed.items()]
        ratio = min((time for time, _ in peers.values()), default=np.nan) / seconds
        verdict = f"{case.target:.2g}" + (" missed" if ratio < case.target else "")
        print(
            f"| {case.name} | {show(seconds)} | {'; '.join(cells)} | {ratio:.2f} | {verdict} |",
            flush=True,
        )
    if wrong:
        sys.exit(f"Wrong answers: {', '.join(wrong)}")
