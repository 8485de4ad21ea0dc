"""Where and within what limits work runs: threads, memory, cache, cluster and progress."""
