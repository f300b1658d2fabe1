"""A run folder in; figures, tables and HTML out. Reports draw what was saved."""
