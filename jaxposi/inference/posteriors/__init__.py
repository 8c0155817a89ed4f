"""The posterior and its summaries."""
