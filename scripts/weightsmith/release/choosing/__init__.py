"""Which file to ship: the differences between files, the recommendation, and the end of `weightsmith compare`."""
