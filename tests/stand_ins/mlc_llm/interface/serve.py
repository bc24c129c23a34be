def serve(api_key=None):
    """Only its signature is looked at."""
