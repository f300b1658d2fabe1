"""The figures of the shipped studies. Each module has `panels(comparison, exhibits)`."""
