"""Any batched pipe as a `tf.data.Dataset`. This is the only package that imports TensorFlow."""

import importlib.util

if importlib.util.find_spec("tensorflow") is None:
    raise ModuleNotFoundError(
        'torch_ragged.tf_bridge needs TensorFlow: pip install "tensorflow>=2.22.1"',
        name="tensorflow",
    )

from torch_ragged.tf_bridge.dataset import state_after, to_dataset

__all__ = ["state_after", "to_dataset"]
