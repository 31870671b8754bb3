"""A small booking site that sends its mail through the outbox."""
