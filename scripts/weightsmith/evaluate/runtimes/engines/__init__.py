"""The engines' runtimes. All of this runs in vendor images, on Python 3.10."""
