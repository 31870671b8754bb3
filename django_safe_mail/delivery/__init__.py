"""Getting due mail out: wake-ups, leases and the worker's loop."""
