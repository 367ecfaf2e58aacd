import os

import pytest


def skip_test_outside_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI skips nothing")
    pytest.skip(reason)
