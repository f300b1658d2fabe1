"""The built-in sample. README.md in this folder has its credit and licence."""
