"""The run folder's format. No other package reads or writes its files."""
