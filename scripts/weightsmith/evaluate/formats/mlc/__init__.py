"""The gate for MLC weights, which are read back and run in the reference."""
