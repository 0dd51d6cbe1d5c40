"""Counts the gateway's function calls for a small JSON request. Unlike time, they hardly vary."""

import pstats
import sys

from .apis import messages
from .client import measure_request_cpu
from .contenders import GATEWAY, Setup, run_gateway, scratch_folder
from .processes import ONE_CORE
from .results import Quantity
from .traffic import Workload
from .upstream import run_upstream

CALLS = Quantity("Function calls, in Python and in C", "A small JSON request on Messages")
FEW, MANY = 100, 1100


def measure_calls(results, run_async):
    """The difference between two runs leaves out starting and stopping."""
    few, many = (_count_calls(run_async, requests) for requests in (FEW, MANY))
    results.add(CALLS, GATEWAY, 1, (many - few) / (MANY - FEW))


def _count_calls(run_async, requests):
    with scratch_folder() as folder, run_upstream(run_async, is_tls=False) as (url, upstream):
        launcher = [sys.executable, "-m", "cProfile", "-o", folder / "profile", "-m", "usage_gateway"]
        with run_gateway(GATEWAY, launcher, [], Setup(url, messages, ONE_CORE.proxy_cores)) as gateway:
            run_async(measure_request_cpu(gateway, upstream, Workload(), 0, repeats=requests))
        return pstats.Stats(str(folder / "profile")).total_calls
