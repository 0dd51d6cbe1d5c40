"""Keeps the benchmark where loopback is the only network. Ferro listens on every interface, with no key."""

import os
import sys

import psutil

_MARK = "BENCH_IN_NAMESPACE"


def enter_namespace():
    """Starts this program again in a network namespace of its own, and returns only in there."""
    if _MARK in os.environ:
        return
    # The user stays the same, since some servers refuse to run as root, or change to another user.
    user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    command = ["unshare", *user, "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    os.execvpe("unshare", [*command, sys.executable, *sys.orig_argv[1:]], os.environ | {_MARK: "1"})


def require_loopback_only():
    if others := [name for name, link in psutil.net_if_stats().items() if link.isup and name != "lo"]:
        raise RuntimeError(f"a peer may run only where loopback is the only network, and {others[0]} is up")
