"""Progress bars for slow one-time work."""

from torch.utils.data import get_worker_info
from tqdm import tqdm

from torch_ragged.world import is_first_rank


class _Bar(tqdm):
    monitor_interval = 0  # tqdm's monitor thread would outlive the bar


def progress_bar(description: str, total: int, unit: str) -> tqdm:
    """A bar that shows only on a terminal, on rank 0, and once the work has taken a second."""
    silent = not is_first_rank() or get_worker_info() is not None
    return _Bar(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=total >= 10_000,
        delay=1,
        leave=False,
        disable=silent or None,  # None: only on a terminal
    )
