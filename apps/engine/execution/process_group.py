"""The compute processes of one core or one GPU."""

from concurrent.futures import ThreadPoolExecutor, wait

from apps.engine.execution.compute_process import ComputeProcess
from apps.engine.execution.devices import count_usable_cores, detect_gpu_memory_sizes
from apps.engine.execution.records import KeyValueStore
from apps.engine.execution.work_units import SerializedUnit

MAX_GPU_UNITS_PER_DISPATCH = 8192
MAX_PROCESSES_PER_GPU = 8
GPU_BYTES_PER_PROCESS = 4e9


def compute_process_count(device: str) -> int:
    """A GPU gets several processes, so that sampling and storage use several cores."""
    if device == "cpu":
        return 1
    memory_limit = int(detect_gpu_memory_sizes()[device] // GPU_BYTES_PER_PROCESS)
    return max(1, min(MAX_PROCESSES_PER_GPU, count_usable_cores() // 2, memory_limit))


class ComputeProcessGroup:
    def __init__(self, device: str, size: int | None = None) -> None:
        self.processes = [ComputeProcess(device) for _ in range(size or compute_process_count(device))]
        self.capacity = 1 if device == "cpu" else MAX_GPU_UNITS_PER_DISPATCH
        """The maximum number of units in one dispatch."""
        self._threads = ThreadPoolExecutor(len(self.processes))

    def execute_units(self, units: list[SerializedUnit], store: KeyValueStore) -> dict[str, str]:
        """As `ComputeProcess.execute_units`, with `units` partitioned among the processes."""
        assignments = zip(self.processes, partition_units(units, len(self.processes)), strict=False)
        futures = [self._threads.submit(process.execute_units, part, store) for process, part in assignments]
        wait(futures)
        return {key: message for future in futures for key, message in future.result().items()}

    def send_signal(self, signal_number: int) -> None:
        for process in self.processes:
            process.send_signal(signal_number)

    def kill_processes(self) -> None:
        """Free the device immediately. Thread-safe."""
        for process in self.processes:
            process.kill_child()

    def close(self) -> None:
        self.kill_processes()
        self._threads.shutdown()
        for process in self.processes:
            process.close()


def partition_units(units: list[SerializedUnit], max_partitions: int) -> list[list[SerializedUnit]]:
    """Split `units`, sorted by `batch_key`, into partitions of about equal load, of at least 1."""
    partition_load = max(1.0, sum(unit.load for unit in units) / max_partitions)
    partitions: dict[int, list[SerializedUnit]] = {}
    cumulative_load = 0.0
    for unit in sorted(units, key=lambda unit: unit.batch_key):
        partitions.setdefault(int(cumulative_load / partition_load), []).append(unit)
        cumulative_load += unit.load
    return list(partitions.values())
