import asyncio

from apps.engine.execution.unit_queue import WorkUnitQueue
from apps.engine.execution.work_units import Job, WorkUnit


class UnbatchedJob(Job):
    tag = "unbatched"


class BatchedJob(Job):
    tag = "batched"
    batched = True


def collect_batches(*requests):
    """Each request is a job and the number of event loop iterations that pass before it is queued."""
    batches = []

    async def execute_batch(units):
        batches.append([unit.job.tag for unit in units])
        return {}

    async def request_unit(queue, job, iteration_count):
        for _ in range(iteration_count):
            await asyncio.sleep(0)
        await queue.execute_unit(WorkUnit(job))

    async def run_requests():
        queue = WorkUnitQueue()
        dispatcher = asyncio.create_task(queue.dispatch_batches(execute_batch, capacity=8))
        await asyncio.gather(*(request_unit(queue, *request) for request in requests))
        dispatcher.cancel()

    asyncio.run(run_requests())
    return batches


def test_batch_waits_for_every_runnable_task():
    assert collect_batches((BatchedJob(), 0), (BatchedJob(), 1000)) == [["batched", "batched"]]


def test_unbatched_jobs_are_dispatched_first():
    assert collect_batches((BatchedJob(), 0), (UnbatchedJob(), 1)) == [["unbatched"], ["batched"]]
