"""What runs in the container of a served result."""
