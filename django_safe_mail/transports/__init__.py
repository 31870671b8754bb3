"""A frozen message goes in, an outcome comes out. Nothing here knows of the database."""
