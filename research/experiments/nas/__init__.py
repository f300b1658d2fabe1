"""Neural architecture search with a weight-sharing supernet."""
