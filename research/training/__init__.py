"""The trainer. It knows an objective (a loss and metrics), and nothing of classification."""
