"""Looking at processes that a test has caused."""

import psutil


def is_alive(pid):
    """A zombie, which only waits to be reaped, is not."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def resident_mib(pid):
    return round(psutil.Process(pid).memory_info().rss / 2**20, 1)
