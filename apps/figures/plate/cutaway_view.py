"""The plate in three dimensions, cut open along the track."""

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.laser.physics import PlateInstance
from apps.engine.laser.plate_model import PlateModel
from apps.figures.plate.planes import (
    BEAM_COLOUR,
    LIQUIDUS_COLOUR,
    PlatePlane,
    build_temperature_scale,
    compute_isotherm,
    concatenate_polylines,
)
from apps.figures.plotly_builders import PlotlyJson, build_axis_layout, build_panel, encode_typed_array

FLAT_LIGHTING = {"ambient": 1, "diffuse": 0, "specular": 0, "fresnel": 0}
DEFAULT_CAMERA = {"eye": {"x": 0.55, "y": -1.9, "z": 1.15}, "center": {"x": 0.1, "y": 0, "z": -0.1}}
MAX_SCENE_SIZE = np.array([3.0, 1.3, 1.0])
"""The largest box that fits in the view of `DEFAULT_CAMERA`."""


def build_cutaway_panel(
    model: PlateModel, instance: PlateInstance, time: float, probe: tuple[float, float, float]
) -> PlotlyJson:
    task, graded = instance.task, np.linspace(0, 1, 21) ** 2
    # The nodes are graded toward the beam, the track and the top face.
    near_beam = instance.compute_beam_x(time) + task.radius * np.linspace(-4, 2, 31)
    x = np.union1d(np.linspace(0, task.length, 61), near_beam.clip(0, task.length))
    far_y = task.width if task.centre_line < task.width else 0.0
    y, z = task.centre_line + (far_y - task.centre_line) * graded, task.thickness * (1 - graded)
    ends = (PlatePlane.create_cross_section(y, z, end) for end in (0.0, task.length))
    planes = [
        PlatePlane.create_top_face(task, x, y),
        PlatePlane.create_longitudinal_section(task, x, z),
        *ends,
    ]
    fields = [plane.predict_temperature(model, instance, time) for plane in planes]
    traces = [
        _build_surface_trace(plane.build_grid_points(time), temperature)
        for plane, temperature in zip(planes, fields, strict=True)
    ]
    for plane, temperature in zip(planes[:2], fields, strict=False):
        (left, right), (bottom, top) = (
            coordinate.values[[0, -1]] for coordinate in (plane.horizontal, plane.vertical)
        )
        edges = np.column_stack([[left, right, right, left, left], [bottom, bottom, top, top, bottom]])
        traces.append(
            _build_face_line_trace(plane, concatenate_polylines([edges]), BEAM_COLOUR, 2, task.thickness)
        )
        traces.append(
            _build_face_line_trace(
                plane,
                compute_isotherm(plane, temperature, instance.liquidus),
                LIQUIDUS_COLOUR,
                4,
                task.thickness,
            )
        )
    traces.append(
        _build_scatter3d_trace(np.array([probe]), mode="markers", marker={"color": "#ffffff", "size": 3})
    )

    spans = np.array([[nodes.min(), nodes.max()] for nodes in (x, y, z)])
    sizes = np.ptp(spans, axis=1)
    axis_style: PlotlyJson = {
        "showbackground": False,
        "showgrid": False,
        "zeroline": False,
        "showspikes": False,
        "hoverformat": ".3~g",
    }
    ranges = (spans + sizes.min() / 50 * np.array([-1, 1])).tolist()
    scene = {
        **{
            f"{name}axis": build_axis_layout(
                name, "mm", range=span, nticks=9 if name == "x" else 4, **axis_style
            )
            for name, span in zip("xyz", ranges, strict=True)
        },
        "aspectratio": dict(zip("xyz", (sizes * (MAX_SCENE_SIZE / sizes).min()).tolist(), strict=True)),
        "camera": DEFAULT_CAMERA,
    }
    scale = build_temperature_scale(task, *fields)
    colour_bar = {"title": {"text": "T (K)", "side": "right"}, "thickness": 10, "outlinewidth": 0, "len": 0.7}
    colours = {
        "colorscale": scale["colorscale"],
        "cmin": scale["zmin"],
        "cmax": scale["zmax"],
        "colorbar": colour_bar,
    }
    meta = {name: name for name in "xyz"}
    return build_panel(
        traces, scene=scene, coloraxis=colours, showlegend=False, aspect=0.42, meta=meta, uirevision="block"
    )


def _encode_coordinates(points: FloatArray) -> PlotlyJson:
    return {name: encode_typed_array(points[..., column]) for column, name in enumerate("xyz")}


def _build_surface_trace(points: FloatArray, temperature: FloatArray) -> PlotlyJson:
    return _encode_coordinates(points) | {
        "type": "surface",
        "surfacecolor": encode_typed_array(temperature),
        "coloraxis": "coloraxis",
        "lighting": FLAT_LIGHTING,
        "contours": {name: {"highlight": False} for name in "xyz"},
        # Plotly's hover templates cannot read a surface's arrays.
        "text": np.char.mod("%.0f K", temperature).tolist(),
        "hoverinfo": "x+y+z+text",
    }


def _build_scatter3d_trace(points: FloatArray, **style: object) -> PlotlyJson:
    return _encode_coordinates(points) | {"type": "scatter3d", "hoverinfo": "skip", **style}


def _build_face_line_trace(
    plane: PlatePlane, path: FloatArray, colour: str, width: int, thickness: float
) -> PlotlyJson:
    """The line is offset from `plane`, which would otherwise occlude half of it."""
    offset_position = plane.position + thickness / 400 * (1 if plane.name == "top" else -1)
    coordinates = dict(zip(plane.axis_names, (*path.T, np.full(len(path), offset_position)), strict=True))
    points = np.column_stack([coordinates[name] for name in "xyz"])
    return _build_scatter3d_trace(points, mode="lines", line={"color": colour, "width": width})
