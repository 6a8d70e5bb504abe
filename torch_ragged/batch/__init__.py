"""What a pipe yields, and how torch's loaders, trees and checkpoints are taught to carry it."""

from torch_ragged.batch import wiring
from torch_ragged.batch.core import Batch, Labeled

wiring.register()

__all__ = ["Batch", "Labeled"]
