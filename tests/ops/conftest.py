import pytest

from tests.ops.reference import TRITON_DEVICE
from torch_ragged.ops import dispatch


@pytest.fixture(params=["numba", "triton"])
def device(request, monkeypatch):
    """Where to put tensors so that the public ops run these kernels."""
    if request.param == "numba":
        return "cpu"
    if TRITON_DEVICE == "cpu":
        monkeypatch.setattr(dispatch, "uses_triton", lambda tensor: True)
    return TRITON_DEVICE
