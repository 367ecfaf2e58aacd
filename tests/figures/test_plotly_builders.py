import gzip

import numpy as np
import pytest
from django.urls import reverse

from apps.figures import plotly_builders
from apps.figures.plate.error_bands import build_error_band_traces
from tests.support.plate_specs import decode_typed_array


@pytest.mark.parametrize("values", [[0.5, np.nan, -2], [300 + 1e-9, 300], [1e-60, 3e-60], [1e60, 1], []])
def test_typed_array_preserves_differences(values):
    decoded = decode_typed_array(plotly_builders.encode_typed_array(values))
    np.testing.assert_allclose(decoded[1:] - decoded[:1], np.subtract(values[1:], values[:1]), rtol=1e-4)


def test_series_colours_do_not_repeat():
    assert len({plotly_builders.get_series_colour(index) for index in range(100)}) == 100


@pytest.mark.parametrize("name", ["figures:plotly", "figures:plotly-cartesian"])
def test_plotly_bundle_is_compressed_and_cached(authenticated_client, name):
    response = authenticated_client.get(reverse(name), headers={"Accept-Encoding": "gzip"})
    assert gzip.decompress(response.content) == authenticated_client.get(reverse(name)).content
    assert "immutable" in response["Cache-Control"]


def test_error_band_is_positive_on_a_logarithmic_axis():
    band, mean = build_error_band_traces(
        np.arange(2.0), np.array([[1, 1], [1, 100], [1, 1.0]]), "a", "red", log=True
    )
    assert decode_typed_array(band["y"]).min() == 1 and decode_typed_array(mean["y"])[1] == 34
