"""Keeping the run off the network: Ray and Daft call home when they start."""

import json
import os
import subprocess
import sys

_QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DAFT_ANALYTICS_ENABLED": "0",
    "DAFT_PROGRESS_BAR": "0",
    "DO_NOT_TRACK": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds Ray's servers to loopback, on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}


def go_offline() -> None:
    """Turn telemetry off, and restart in a network namespace with only loopback, if allowed."""
    os.environ.update(_QUIET)
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = ["unshare", "-n", *as_root, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not is_offline() and is_offline(*unshare):
        os.execvp("unshare", [*unshare, sys.executable, *sys.orig_argv[1:]])


def is_offline(*wrapper: str) -> bool:
    """Whether loopback is the only link that is up, here or under the command `wrapper`."""
    try:
        command = [*wrapper, "ip", "-json", "link", "show", "up"]
        links = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    except (OSError, subprocess.CalledProcessError):
        return False
    return [link["ifname"] for link in links if link] == ["lo"]
