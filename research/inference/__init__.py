"""A finished run as one predictor: classes, probabilities and features."""
