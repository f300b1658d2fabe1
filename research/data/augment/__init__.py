"""Augmentation on the device. Each example's randomness comes from its own key."""
