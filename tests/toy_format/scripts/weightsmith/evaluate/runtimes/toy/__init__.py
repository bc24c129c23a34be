"""The toy runtime."""
