"""Where a stage's work runs: threads, the caller's own thread, random generators and memory."""
