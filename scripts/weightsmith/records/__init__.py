"""The shapes of all that is stored or passed between processes, and how those of earlier releases are read."""
