import asyncio

import pytest

from apps.engine.execution.concurrency import run_concurrently
from apps.engine.execution.work_units import WorkUnitError


def test_results_keep_the_order_of_the_coroutines():
    assert asyncio.run(run_concurrently([asyncio.sleep(0.01, "slow"), asyncio.sleep(0, "fast")])) == [
        "slow",
        "fast",
    ]


def test_first_error_is_unwrapped_and_cancels_the_other_tasks():
    async def raise_error():
        raise WorkUnitError("The unit failed.")

    async def run_tasks():
        with pytest.raises(WorkUnitError):
            await run_concurrently([asyncio.sleep(600), raise_error()])
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(run_tasks())
