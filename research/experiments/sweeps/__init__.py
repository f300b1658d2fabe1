"""Running the many runs of a study."""
