"""`.cache()`: sources that decode another source's columns once, and keep them."""

from torch_ragged.runtime.caches.base import Cache
from torch_ragged.runtime.caches.device import DeviceCache
from torch_ragged.runtime.caches.disk import DiskCache
from torch_ragged.runtime.caches.ram import RamCache

__all__ = ["Cache", "DeviceCache", "DiskCache", "RamCache"]
