"""The gate for MiniCPM-V's vision part."""
