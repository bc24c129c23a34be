"""The gate for engines."""
