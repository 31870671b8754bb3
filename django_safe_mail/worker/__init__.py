"""Getting due mail out. Nothing here knows which runner, if any, started it."""
