"""Where and within what limits work runs: threads, memory, cluster and progress."""
