"""`.cache("cuda")`: values on a GPU. Offsets stay on the host, so no step waits for the device."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch

from torch_ragged.runtime.backend import Device
from torch_ragged.runtime.caches.base import Cache, lengths_of
from torch_ragged.runtime.caches.room import size
from torch_ragged.table import Table, map_values, nbytes

_WORKING_BYTES = 256 << 20  # for the batches


class DeviceCache(Cache):
    """Columns pass through a cache on the host, which keeps those that are needed there."""

    _source: Cache

    def __init__(self, host: Cache, device: torch.device) -> None:
        super().__init__(host)
        self.device = device
        self._placed: dict[tuple[torch.device, str], Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_placed": {}}

    def prepare(self, columns: Sequence[str]) -> None:
        """Where each column goes is known only when a pass starts."""

    def stored_lengths(self, column: str) -> np.ndarray:
        for (_, name), lists in self._placed.copy().items():
            if name == column:
                return lengths_of(lists)
        with self._lock:
            return self._source.stored_lengths(column)

    def on_device(self, columns: Sequence[str], on_host: Collection[str], backend: Device) -> Table:
        """As `resident`, with values on the back end's device, but for text and `on_host`."""
        staying = [name for name in columns if name in on_host or self.schema[name].is_text]
        moving = [name for name in columns if name not in staying]
        with self._lock:
            if missing := [name for name in moving if (backend.device, name) not in self._placed]:
                offsets = 8 * self._rows.num_rows * sum(self.schema[n].depth for n in missing)
                _check_room(self._estimate(missing) - offsets, backend)
                self._source.prepare([*staying, *missing])
                for name in missing:
                    self._placed[backend.device, name] = self._upload(name, backend)
            table = self.resident(staying)
        return table.with_columns(
            table.columns | {name: self._placed[backend.device, name] for name in moving}
        )

    def _fill(self, columns: Sequence[str]) -> dict[str, Any]:
        return self._source.resident(columns).columns

    def _upload(self, name: str, backend: Device) -> Any:
        def keep(values: np.ndarray) -> torch.Tensor:
            _check_room(nbytes(values), backend)
            return backend.keep(values)

        placed = map_values(self._source.resident([name]).columns[name], keep)
        if name not in self._columns:  # no chain needs it on the host
            self._source.forget(name)
        return placed


def _check_room(needed: int, backend: Device) -> None:
    if needed + _WORKING_BYTES > (free := backend.free_bytes()):
        raise MemoryError(
            f"This cache needs about {size(needed)} on {backend.device}, and batches "
            f"{size(_WORKING_BYTES)} more, but {size(free)} is free. Keep it in RAM with "
            '.cache().to("cuda"), or read fewer columns.'
        )
