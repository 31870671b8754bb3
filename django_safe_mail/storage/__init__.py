"""Where and how rows are kept: the databases, their clock, content and hand-written SQL."""
