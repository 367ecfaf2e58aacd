"""A JSON column that round-trips its value exactly."""

import json
from typing import Any

from django.db import models


class ExactJSONField(models.Field):
    """JSON kept as text: PostgreSQL's jsonb would reorder keys, such as a domain's axes."""

    empty_strings_allowed = False

    def get_internal_type(self) -> str:
        return "TextField"

    def get_prep_value(self, value: Any) -> str:
        return json.dumps(value)

    def from_db_value(self, value: str | None, *_: Any) -> Any:
        return None if value is None else json.loads(value)

    def value_to_string(self, obj: models.Model) -> Any:
        return self.value_from_object(obj)
