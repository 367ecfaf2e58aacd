"""The numerical engine. It imports neither Django nor Celery."""

from apps.engine.execution.registry_table import RegistryTable
from apps.engine.registry import TABLE_LOADERS

RegistryTable.load_entries = lambda table_name: TABLE_LOADERS[table_name]()
