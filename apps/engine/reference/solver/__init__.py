"""An adaptive spectral-element solver for any supported equation task."""
