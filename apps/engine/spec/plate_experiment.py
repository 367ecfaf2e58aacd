"""Experiments on the laser plate."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_serializer, model_validator

from apps.engine.spec import plate_task
from apps.engine.spec.base import InputValidationError, SpecTable
from apps.engine.spec.experiment_base import DEFAULT_REPLICATE_COUNT, ExperimentSpec, TaskContent
from apps.engine.spec.plan import BaseDistributionName
from apps.engine.spec.plate_task import MaterialSpec, PlateTask
from apps.engine.spec.validators import NO_DUPLICATES, NOT_EMPTY

PlateMethodName = Literal["n-pinn", "static", "cfm"]
PLATE_METHODS: tuple[PlateMethodName, ...] = ("n-pinn", "static", "cfm")
SEARCHED_ALPHAS = (0.2, 0.4, 0.6, 0.8)
UNUSED_TRAINING_KEYS = ("constraints", "finish", "finish_steps")
_COERCE_TO_LIST = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
MixtureFraction = Annotated[float, Field(ge=0, le=1)]


class MixtureConfig(SpecTable):
    """The final training's point distribution: the fraction `alpha` from the base, the rest from the flow."""

    alpha: Annotated[
        tuple[MixtureFraction, ...], Field(max_length=21), _COERCE_TO_LIST, NOT_EMPTY, NO_DUPLICATES
    ] = (0.6,)
    """The fraction of the points that comes from the base. A list defines a sweep."""
    base: Annotated[tuple[BaseDistributionName, ...], _COERCE_TO_LIST, NOT_EMPTY, NO_DUPLICATES] = (
        "domain-informed",
    )
    """`domain-informed` or `uniform`. A list defines a sweep."""
    search: bool = False
    """Choose among the swept mixtures and freeze the choice. With no `alpha`, 0.2 to 0.8 are swept."""
    required_gain: Annotated[float, Field(ge=0, lt=1)] = 0.05
    """The fraction by which the search's choice must improve on the static base, on held-out materials."""

    @property
    def baseline_distribution(self) -> BaseDistributionName:
        """The base that mixtures are compared with: the domain-informed one, if it is listed."""
        return "domain-informed" if "domain-informed" in self.base else "uniform"

    @model_validator(mode="before")
    @classmethod
    def _apply_default_search_alphas(cls, data: Any) -> Any:
        is_search = isinstance(data, dict) and data.get("search") is True
        return {"alpha": SEARCHED_ALPHAS, **data} if is_search else data

    @model_serializer(mode="wrap")
    def _serialize_searched_alphas(self, serialize: Any) -> Any:
        return {"alpha": list(self.alpha), **serialize(self)} if self.search else serialize(self)

    @model_validator(mode="after")
    def _reject_baseline_only_search(self) -> Self:
        if self.search and self.alpha == (1.0,) and len(self.base) == 1:
            message = "Alpha 1 is the static base, which is the search's baseline. List other values."
            raise InputValidationError({"alpha": message})
        return self


class PlateExperiment(ExperimentSpec):
    family = "plate"

    task: PlateTask = PlateTask()
    """`"plate"`, or a table that overrides its defaults."""
    materials: Annotated[
        tuple[MaterialSpec, ...], Field(max_length=100), _COERCE_TO_LIST, NOT_EMPTY, NO_DUPLICATES
    ] = plate_task.BUILT_IN_MATERIALS
    """The alloys to report on: built-in names, or tables. Training does not use them."""
    mixture: MixtureConfig = MixtureConfig()
    """The sampling of the final training."""
    methods: Annotated[tuple[PlateMethodName, ...], _COERCE_TO_LIST, NOT_EMPTY, NO_DUPLICATES] = PLATE_METHODS
    """The methods that a comparison trains. `static` and `cfm` run once for each base in `mixture`."""
    budget_scale: Annotated[float, Field(ge=1e-7, le=100)] = 1.0
    """Multiplies the recipe's residual evaluations, in the warm start and the final training."""

    @classmethod
    def matches_data(cls, data: dict[str, Any]) -> bool:
        return data.get("kind") == "cfm" or super().matches_data(data)

    @model_validator(mode="before")
    @classmethod
    def _normalize_task_name(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if data.get("kind") in ("train", "search"):
            message = f'The plate takes the kinds "cfm", "compare" and "reference", not "{data["kind"]}".'
            raise InputValidationError({"kind": message})
        table = dict(data)
        if table.get("tasks") in ("plate", ["plate"]):
            del table["tasks"]
        task = table.get("task")
        if isinstance(task, str) and task != "plate":
            raise InputValidationError({"task": f'This kind runs on the task "plate", not on "{task}".'})
        return {**table, "task": {}} if task == "plate" else table

    @model_serializer(mode="wrap")
    def _serialize_task_name(self, serialize: Any) -> Any:
        table = serialize(self)
        if not self.mixture.search:
            table.pop("replicate", None)
        return {**table, "task": {"base": "plate", **table["task"]} if "task" in table else "plate"}

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> Self:
        if errors := self._find_kind_errors() | self._find_material_errors() | self._find_probe_errors():
            raise InputValidationError(errors)
        return self

    def _find_kind_errors(self) -> dict[str, str]:
        errors = {
            f"training.{key}": "The plate's recipes have no such setting."
            for key in UNUSED_TRAINING_KEYS
            if getattr(self.training, key) is not None
        }
        if self.kind != "compare" and self.methods != PLATE_METHODS:
            errors["methods"] = 'Only kind = "compare" takes methods.'
        if self.replicate != DEFAULT_REPLICATE_COUNT and not self.mixture.search:
            errors["replicate"] = "This applies only to a search. Set mixture.search = true."
        if self.kind != "cfm" and self.mixture.search:
            errors["mixture.search"] = 'Only kind = "cfm" searches for a mixture.'
        elif self.mixture.search and not self.task.ranges:
            errors["mixture.search"] = "A search draws its materials from the task's ranges, and it has none."
        return errors

    def _find_material_errors(self) -> dict[str, str]:
        task, errors = self.task, {}
        for index, material in enumerate(self.materials):
            path = f"materials.{index}"
            if material.liquidus is not None and material.liquidus <= task.ambient:
                errors[f"{path}.liquidus"] = f"It must be above the ambient temperature, {task.ambient:g} K."
            if material.speed is not None:
                for message in task.find_beam_errors(material.speed, material.speed).values():
                    errors[f"{path}.speed"] = message
            for name in plate_task.PLATE_PARAMETERS if self.kind != "reference" else ():
                value, fixed_value = getattr(material, name), getattr(task, name)
                if name not in task.ranges and value not in (None, fixed_value):
                    errors[f"{path}.{name}"] = (
                        f"{material.name} has {value:g} {plate_task.PARAMETER_UNITS[name]}, "
                        f"but the model is trained only for {fixed_value:g}. "
                        f"Make task.{name} a range, or list materials that have this value."
                    )
        return errors

    def _find_probe_errors(self) -> dict[str, str]:
        upper_bounds = dict(zip("xyzt", (*self.task.size, self.task.duration), strict=True))
        errors = {}
        for index, probe in enumerate(self.probes):
            path = f"probes.{index}"
            for name in probe.keys() - upper_bounds.keys():
                errors[f"{path}.{name}"] = "A probe gives x, y, z and t; each material gives the rest."
            for name, upper_bound in upper_bounds.items():
                if not 0 <= probe.get(name, -1) <= upper_bound:
                    unit = "s" if name == "t" else "mm"
                    errors[f"{path}.{name}"] = f"Give {name} between 0 and {upper_bound:g} {unit}."
        return errors

    @property
    def task_names(self) -> list[str]:
        return ["plate"]

    @property
    def material_names(self) -> list[str]:
        return list(dict.fromkeys(material.name for material in self.materials))

    def dump_task_contents(self, upload_digests: Mapping[str, str]) -> dict[str, TaskContent]:
        """The final test set is the materials, in any order."""
        definition = self.task.model_dump(mode="json", exclude_defaults=True)
        keys = set(plate_task.PLATE_PARAMETERS)
        materials = (material.model_dump_json(include=keys) for material in self.materials)
        return {"plate": TaskContent(definition, [*sorted(materials)])}
