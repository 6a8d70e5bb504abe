import pytest
import torch

from tests.cache.conftest import decoded, files  # noqa: F401
from torch_ragged.runtime.backend import Device, Host


@pytest.fixture
def interpreted(monkeypatch):
    """Runs the device back end on host tensors, through Triton's interpreter, for "cuda"."""
    if torch.cuda.is_available():
        pytest.skip("Triton compiles for the GPU here")
    monkeypatch.setattr("torch_ragged.pipes.methods.check_device", lambda device: None)
    monkeypatch.setattr(
        "torch_ragged.pipes.pipe.backend_for",
        lambda device: Device(torch.device("cpu")) if device.type == "cuda" else Host(),
    )


@pytest.fixture(params=["interpreted", pytest.param("gpu", marks=pytest.mark.gpu)])
def arrives_on(request):
    """The type of device that batches of a pipe on "cuda" have."""
    if request.param == "gpu":
        return "cuda"
    request.getfixturevalue("interpreted")
    return "cpu"
