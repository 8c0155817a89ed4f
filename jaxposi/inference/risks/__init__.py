"""The risk of a threshold, and the search for the best one."""
