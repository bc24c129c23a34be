"""The gate for the toy format."""
