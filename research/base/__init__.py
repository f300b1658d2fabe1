"""What every other package stands on: errors, configs, paths, threads and progress."""
