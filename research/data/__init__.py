"""From what a user has on disk to splits of decoded, labelled examples.

This file imports nothing, so that configs and decoding workers start quickly.
"""
