"""Disk usage, by experiment and in total."""

import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from django import db

from apps.experiments import storage


@dataclass(frozen=True)
class ExperimentUsage:
    id: int
    result_bytes: int
    """Results and uploads."""
    checkpoint_bytes: int

    @property
    def total_bytes(self) -> int:
        return self.result_bytes + self.checkpoint_bytes


@dataclass(frozen=True)
class StorageUsage:
    result_bytes: int
    checkpoint_bytes: int
    cache_bytes: int
    task_file_bytes: int
    database_bytes: int
    free_bytes: int | None
    """On the storage's disk; None for S3."""
    experiments: list[ExperimentUsage]
    """The experiments that have files, by descending `total_bytes`."""

    @property
    def total_bytes(self) -> int:
        file_bytes = self.result_bytes + self.checkpoint_bytes + self.cache_bytes + self.task_file_bytes
        return file_bytes + self.database_bytes


def measure_experiment(experiment_id: int) -> ExperimentUsage:
    result_bytes = _measure_directory(storage.get_experiment_directory(experiment_id))
    checkpoint_bytes = _measure_directory(storage.get_unit_directory(experiment_id))
    return ExperimentUsage(experiment_id, result_bytes, checkpoint_bytes)


def measure_storage() -> StorageUsage:
    result_bytes = _measure_bytes_by_experiment(storage.EXPERIMENTS_DIRECTORY)
    checkpoint_bytes = _measure_bytes_by_experiment(storage.UNITS_DIRECTORY)
    experiments = [
        ExperimentUsage(experiment_id, result_bytes[experiment_id], checkpoint_bytes[experiment_id])
        for experiment_id in result_bytes.keys() | checkpoint_bytes.keys()
    ]
    directory = storage.get_directory()
    return StorageUsage(
        result_bytes=result_bytes.total(),
        checkpoint_bytes=checkpoint_bytes.total(),
        cache_bytes=_measure_directory(storage.CACHE_DIRECTORY),
        task_file_bytes=_measure_directory(storage.REFERENCES_DIRECTORY),
        database_bytes=_measure_database(),
        free_bytes=shutil.disk_usage(directory).free if directory and directory.exists() else None,
        experiments=sorted(experiments, key=lambda usage: (-usage.total_bytes, usage.id)),
    )


def _measure_directory(directory: str) -> int:
    return sum(file.size for file in storage.scan_files(directory))


def _measure_bytes_by_experiment(directory: str) -> Counter[int]:
    byte_counts: Counter[int] = Counter()
    for file in storage.scan_files(directory):
        subdirectory = file.path.split("/")[1]
        if storage.EXPERIMENT_ID_PATTERN.fullmatch(subdirectory):
            byte_counts[int(subdirectory)] += file.size
    return byte_counts


def _measure_database() -> int:
    if db.connection.vendor == "sqlite":
        database = Path(db.connection.settings_dict["NAME"])
        return sum(path.stat().st_size for path in (database, Path(f"{database}-wal")) if path.exists())
    with db.connection.cursor() as cursor:
        cursor.execute("SELECT pg_database_size(current_database())")
        return int(cursor.fetchone()[0])
