"""The audit of a data set: unreadable files, duplicates, leaks and doubtful labels."""
