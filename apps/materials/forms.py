"""The form for a user-defined alloy. `MaterialSpec` validates its values."""

from typing import Any

from django import forms
from pydantic import ValidationError

from apps.engine.spec.base import InputValidationError
from apps.engine.spec.plate_task import BUILT_IN_ALLOY_PROPERTIES, MATERIAL_PROPERTIES, MaterialSpec
from apps.materials.formatting import PARAMETER_LABELS, convert_integral_floats
from apps.materials.models import Alloy
from apps.submissions.fields import create_number_field


class AlloyForm(forms.ModelForm):
    liquidus = forms.CharField(
        label="Liquidus, K", required=False, help_text="Or as 1450 C. Without it, no melt pool is measured."
    )

    class Meta:
        model = Alloy
        fields = ["name", *MATERIAL_PROPERTIES, "liquidus", "source"]
        help_texts = {"source": "Where the values come from, and at what temperature."}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial = convert_integral_floats(self.initial)
        for name in MATERIAL_PROPERTIES:
            self.fields[name] = create_number_field(label=PARAMETER_LABELS[name])

    def clean_name(self) -> str:
        name: str = self.cleaned_data["name"]
        other_names = Alloy.objects.exclude(pk=self.instance.pk).values_list("name", flat=True)
        if name.lower() in map(str.lower, (*BUILT_IN_ALLOY_PROPERTIES, *other_names)):
            raise forms.ValidationError(f"The library already has an alloy “{name}”. Choose another name.")
        return name

    def clean(self) -> dict[str, Any]:
        values = {key: self.cleaned_data.get(key) for key in (*MATERIAL_PROPERTIES, "liquidus")}
        material_data = {**values, "name": "custom", "liquidus": values["liquidus"] or None}
        try:
            material = MaterialSpec.model_validate(material_data)
        except ValidationError as error:
            for key, message in InputValidationError.from_pydantic_error(error).faults.items():
                if key not in self.errors:
                    self.add_error(key, message if values[key] is not None else "Give a value.")
            self.cleaned_data.pop("liquidus", None)
            return self.cleaned_data
        return self.cleaned_data | {"liquidus": material.liquidus}
