"""Form fields that several apps use."""

from typing import Any

from django import forms


def create_number_field(*, is_integer: bool = False, **options: Any) -> forms.Field:
    # <input type="number"> submits an empty string for invalid text, which would silently select the default.
    field_class = forms.IntegerField if is_integer else forms.FloatField
    return field_class(required=False, widget=forms.TextInput({"inputmode": "decimal"}), **options)
