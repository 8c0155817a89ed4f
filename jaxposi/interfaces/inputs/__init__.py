"""From the columns of a results table to an estimate and a standard error for each row."""
