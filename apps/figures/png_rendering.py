"""PNG thumbnails of fields."""

import io

import numpy as np
from numpy.typing import ArrayLike

VIRIDIS_RGB_STOPS = bytes.fromhex("440154 482878 3e4989 31688e 26828e 1f9e89 35b779 6ece58 b5de2b fde725")


def render_heatmap_png(rows: ArrayLike) -> bytes:
    """Render one pixel per value, with the first of `rows` at the bottom. NaN takes the lowest colour."""
    from PIL import Image

    values = np.asarray(rows, np.float64)[::-1]
    finite_values = values[np.isfinite(values)]
    low, span = (finite_values.min(), np.ptp(finite_values) or 1.0) if finite_values.size else (0.0, 1.0)
    levels = np.nan_to_num((values - low) / span, posinf=1, neginf=0)
    stops = np.frombuffer(VIRIDIS_RGB_STOPS, np.uint8).reshape(-1, 3)
    stop_levels = np.linspace(0, 255, len(stops))
    channels = [np.interp(np.arange(256), stop_levels, channel) for channel in stops.T]
    image, buffer = Image.fromarray((255 * levels).round().astype(np.uint8)), io.BytesIO()
    image.putpalette(np.column_stack(channels).round().astype(np.uint8).tobytes())
    image.save(buffer, "PNG")
    return buffer.getvalue()
