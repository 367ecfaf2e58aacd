"""The form that edits each task family."""

from typing import Any

from apps.engine.spec.base import InputValidationError
from apps.plan_builder.equations.forms import EquationForm
from apps.plan_builder.plate.forms import PlateForm
from apps.plan_builder.spec_form import SpecForm

SPEC_FORMS: dict[str, type[SpecForm[Any]]] = {"equation": EquationForm, "plate": PlateForm}


def get_form_class(family: str) -> type[SpecForm[Any]]:
    if family not in SPEC_FORMS:
        message = f'No form edits tasks of family "{family}". Submit the file with pinnweb run or the API.'
        raise InputValidationError({"": message})
    return SPEC_FORMS[family]
