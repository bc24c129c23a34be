"""The gate for normalize: the canonical checkpoint against its source."""
