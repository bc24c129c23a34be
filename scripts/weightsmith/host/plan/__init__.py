"""What will be built, decided before the first job starts."""
