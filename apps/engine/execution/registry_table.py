"""Extension points: a package declares a table, and `apps.engine.registry` supplies its entries."""

from collections import UserDict
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar


class RegistryTable[Entry](UserDict[str, Entry]):
    """Entries by name, loaded at the first access. Do not access a table while a module is being imported."""

    load_entries: ClassVar[Callable[[str], Mapping[str, Any]]]
    """Set by `apps.engine`, so that no entry point has to import the registry."""

    def __init__(self, name: str) -> None:
        """`name` is the table's key in `apps.engine.registry.TABLE_LOADERS`."""
        self.name = name

    @cached_property
    def data(self) -> dict[str, Entry]:  # type: ignore[override]
        return dict(RegistryTable.load_entries(self.name))
