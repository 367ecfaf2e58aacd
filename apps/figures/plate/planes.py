"""Planes through the plate, with overlays of the beam and the liquidus."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import contourpy
import numpy as np
from numpy.typing import NDArray

from apps.engine.array_types import FloatArray
from apps.engine.execution.records import NamedArrays
from apps.engine.formulation.formulation import INTERIOR_TERM_NAME
from apps.engine.laser.base_sampling import BOUNDARY_TERM
from apps.engine.laser.physics import PlateInstance
from apps.engine.laser.plate_model import PlateModel
from apps.engine.spec.plate_task import PlateTask
from apps.figures.heatmaps import (
    PlotCoordinate,
    build_heatmap_panel,
    build_point_overlay,
    build_sequential_scale,
)
from apps.figures.plotly_builders import (
    HEAT_COLOUR_SCALE,
    NO_TOOLTIP,
    PlotlyJson,
    build_axis_layout,
    build_line_trace,
    build_panel,
)

TEMPERATURE_COLOUR_SCALE = [
    [(index / (len(HEAT_COLOUR_SCALE) - 1)) ** 2, colour]
    for index, (_, colour) in enumerate(HEAT_COLOUR_SCALE)
]
"""The stops are quadratic: on a linear scale, everything but the beam's spot would be black."""
PANEL_MARGINS = {"l": 46, "r": 74, "t": 16, "b": 40, "autoexpand": False}
"""Fixed, so that stacked planes align and a slider's update needs no second layout pass."""
LIQUIDUS_COLOUR, BEAM_COLOUR = "#4de1ff", "#8d99a8"


@dataclass(frozen=True)
class PlatePlane:
    name: str
    horizontal: PlotCoordinate
    vertical: PlotCoordinate
    position: float
    """Along the normal axis, in mm."""

    @classmethod
    def create_top_face(cls, task: PlateTask, x: FloatArray, y: FloatArray) -> "PlatePlane":
        return cls("top", PlotCoordinate("x", x, "mm"), PlotCoordinate("y", y, "mm"), task.thickness)

    @classmethod
    def create_longitudinal_section(cls, task: PlateTask, x: FloatArray, z: FloatArray) -> "PlatePlane":
        return cls("section", PlotCoordinate("x", x, "mm"), PlotCoordinate("z", z, "mm"), task.centre_line)

    @classmethod
    def create_cross_section(cls, y: FloatArray, z: FloatArray, x: float) -> "PlatePlane":
        return cls("cross-section", PlotCoordinate("y", y, "mm"), PlotCoordinate("z", z, "mm"), x)

    @property
    def axis_names(self) -> tuple[str, str, str]:
        """The horizontal, vertical and normal axes."""
        (normal,) = set("xyz") - {self.horizontal.name, self.vertical.name}
        return self.horizontal.name, self.vertical.name, normal

    @property
    def title(self) -> str:
        return (
            "top face"
            if self.name == "top"
            else f"{self.name} at {self.axis_names[2]} = {self.position:.4g} mm"
        )

    @property
    def term(self) -> str:
        """The loss term whose collocation points are plotted on this plane."""
        return BOUNDARY_TERM if self.name == "top" else INTERIOR_TERM_NAME

    def compute_visibility_mask(self, points: FloatArray) -> NDArray[np.bool_]:
        """The top face shows the `points` that lie on it, and a section shows all."""
        return np.isclose(points[:, 2], self.position) if self.name == "top" else np.ones(len(points), bool)

    def build_grid_points(self, time: float) -> FloatArray:
        """Return x, y, z and t, with shape (vertical, horizontal, 4)."""
        coordinates: dict[str, Any] = dict(
            zip(
                self.axis_names,
                (*np.meshgrid(self.horizontal.values, self.vertical.values), self.position),
                strict=True,
            )
        )
        return np.stack(np.broadcast_arrays(*(coordinates[name] for name in "xyz"), time), axis=-1)

    def predict_temperature(self, model: PlateModel, instance: PlateInstance, time: float) -> FloatArray:
        return model.predict_temperature(self.build_grid_points(time), instance.parameters)

    def project_points(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        return points[..., "xyz".index(self.horizontal.name)], points[..., "xyz".index(self.vertical.name)]

    @property
    def _layout(self) -> PlotlyJson:
        """`meta` maps a click on the plot to a point of the plate."""
        horizontal, vertical, normal = self.axis_names
        return {
            "aspect": float(np.ptp(self.vertical.values) / np.ptp(self.horizontal.values)),
            "showlegend": False,
            "meta": {"x": horizontal, "y": vertical, "fixed": {normal: self.position}},
        }

    def build_field_panel(
        self, title: str, values: FloatArray, scale: PlotlyJson, quantity: str, overlays: Iterable[PlotlyJson]
    ) -> PlotlyJson:
        heading = f"{title}: {self.title}" if title else self.title.capitalize()
        panel = build_heatmap_panel(
            heading, self.horizontal, self.vertical, values, scale, quantity, "K", overlays
        )
        panel["layout"] |= self._layout | {"margin": PANEL_MARGINS}
        for name in "xaxis", "yaxis":
            panel["layout"][name]["automargin"] = False
        return panel

    def build_outline_panel(self, title: str, traces: Iterable[PlotlyJson]) -> PlotlyJson:
        """Return a panel with the plane's outline and no field."""
        frame: PlotlyJson = {
            "constrain": "domain",
            "showline": True,
            "mirror": True,
            "showgrid": False,
            "zeroline": False,
        }
        horizontal, vertical = (
            build_axis_layout(axis.name, "mm", range=axis.values[[0, -1]].tolist(), **frame)
            for axis in (self.horizontal, self.vertical)
        )
        return build_panel(
            traces, title, xaxis=horizontal, yaxis=vertical | {"scaleanchor": "x"}, **self._layout
        )


def extract_reference_planes(
    task: PlateTask, reference: NamedArrays, step: int
) -> list[tuple[PlatePlane, FloatArray]]:
    """Return the top face and the longitudinal section of `reference`, with their temperatures at `step`."""
    x, y, z = (reference[name].astype(np.float64) for name in "xyz")
    planes = PlatePlane.create_top_face(task, x, y), PlatePlane.create_longitudinal_section(task, x, z)
    return [(plane, reference[plane.name][step].T.astype(np.float64)) for plane in planes]


def build_temperature_scale(task: PlateTask, *fields: FloatArray) -> PlotlyJson:
    scale = build_sequential_scale(*fields, colours=TEMPERATURE_COLOUR_SCALE)
    return scale | {"zmin": task.ambient, "zmax": max(scale["zmax"], task.ambient + 1)}


def concatenate_polylines(polylines: Iterable[FloatArray]) -> FloatArray:
    """Return one array of two columns, with a row of NaN after each of `polylines`."""
    gap = np.full((1, 2), np.nan)
    return np.concatenate([np.empty((0, 2)), *(array for polyline in polylines for array in (polyline, gap))])


def compute_isotherm(plane: PlatePlane, temperature: FloatArray, level: float | None) -> FloatArray:
    if level is None:
        return concatenate_polylines([])
    generator = contourpy.contour_generator(plane.horizontal.values, plane.vertical.values, temperature)
    return concatenate_polylines(generator.lines(level))  # type: ignore[arg-type]


def build_liquidus_trace(
    plane: PlatePlane,
    temperature: FloatArray,
    instance: PlateInstance,
    colour: str = LIQUIDUS_COLOUR,
    dash: str = "solid",
) -> PlotlyJson:
    horizontal, vertical = compute_isotherm(plane, temperature, instance.liquidus).T
    return build_line_trace(horizontal, vertical, "Liquidus", colour, dash, **NO_TOOLTIP)


def build_beam_trace(
    plane: PlatePlane, instance: PlateInstance, time: float, colour: str = BEAM_COLOUR
) -> PlotlyJson:
    """Return a dashed line through the beam's centre and, on the top face, its 1/e² circle."""
    task = instance.task
    centre = {"x": instance.compute_beam_x(time), "y": task.track_y}[plane.horizontal.name]
    polylines = [np.column_stack([[centre, centre], plane.vertical.values[[0, -1]]])]
    if plane.name == "top":
        angles = np.linspace(0, 2 * np.pi, 41)
        polylines.append(
            [centre, task.track_y] + task.radius * np.column_stack([np.cos(angles), np.sin(angles)])
        )
    horizontal, vertical = concatenate_polylines(polylines).T
    line = {"color": colour, "width": 1, "dash": "4px,3px"}
    return build_line_trace(horizontal, vertical, "Beam", colour, line=line, **NO_TOOLTIP)


def build_probe_marker(horizontal: FloatArray, vertical: FloatArray) -> PlotlyJson:
    """Return a ring at the point whose history is plotted."""
    marker = {"color": "rgba(0,0,0,0)", "size": 9, "line": {"color": "#ffffff", "width": 1.5}}
    return build_point_overlay(horizontal, vertical, "The point", "#ffffff") | {"marker": marker}


def format_liquidus_note(instance: PlateInstance, max_temperature: float) -> str:
    if instance.liquidus is None:
        return "With no liquidus, no melt pool is drawn."
    if max_temperature > instance.liquidus:
        return f"The blue line is the liquidus, {instance.liquidus:g} K."
    return f"Nothing here reaches the liquidus, {instance.liquidus:g} K."
