"""Work units: their serialization, storage and dispatch to compute processes."""
