"""These tests need only the engine, and also run on a GPU if one is available."""

import pytest
import torch


@pytest.fixture(params=["cpu", *(["cuda:0"] if torch.cuda.is_available() else [])])
def device(request):
    return request.param
