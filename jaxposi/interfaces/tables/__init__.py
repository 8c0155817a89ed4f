"""Tables as people save them: read in batches, and written whole or not at all."""
