"""`ctrlpy check` as a function for tests."""

import asyncio
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ctrlpy.check import defaults
from ctrlpy.check.bench import Order
from ctrlpy.check.checker import check
from ctrlpy.check.outside import OutsideState


def check_operator(
    target: str | os.PathLike[str],
    *steps: str | os.PathLike[str],
    flags: Sequence[str] = (),
    waive: Sequence[str] = (),
    outside: OutsideState | None = None,
    budget: float = defaults.BUDGET,
    seed: int = defaults.SEED,
    timeout: float = defaults.TIMEOUT,
    replay: str | None = None,
) -> None:
    """Do what `ctrlpy check` does, in a sandbox of its own, and print the summary. It blocks.

    Findings raise `AssertionError`. If the operator cannot be checked, it raises `RuntimeError`.
    The operator's calls to other systems are real, and are repeated many times.

    Args:
        target: A Python file or module that calls `ctrlpy.main`.
        steps: Files or folders of manifests, which are applied in this order.
        flags: The operator's command line.
        waive: Properties, kinds or fields to accept, such as "clean-up:PersistentVolumeClaim".
        outside: Is reset before each run, and compared along with the cluster.
        budget: Seconds after which no further case is started.
        seed: Decides which cases come first.
        timeout: Seconds that one step may take to settle.
        replay: Run only this case, which a finding names.
    """
    __tracebackhide__ = True
    for name, value in (("flags", flags), ("waive", waive)):
        if isinstance(value, str):
            raise TypeError(f"{name} takes a list: write [{value!r}]")
    order = Order(
        target=os.fspath(target),
        steps=[os.fspath(step) for step in steps],
        flags=[str(flag) for flag in flags],
        waive=waive,
        outside=outside,
        budget=budget,
        seed=seed,
        timeout=timeout,
        replay=replay,
    )
    if _has_running_loop():
        with ThreadPoolExecutor(1) as thread:
            report = thread.submit(asyncio.run, check(order)).result()
    else:
        # With a factory, the runner leaves this thread's own event loop to the other tests.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            report = runner.run(check(order))
    if report.findings:
        raise AssertionError(f"ctrlpy check has findings.\n\n{report}")
    print(report)


def _has_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
