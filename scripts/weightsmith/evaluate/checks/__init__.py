"""The checks that several formats share."""
