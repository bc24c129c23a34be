import pytest  # noqa: F401  (as MLC does, though its images lack it)
