"""Column and finish stages.

A stage is a function from `Columns` to `Columns`. It checks its arguments against the schema and
adds `Expression`s, small frozen values that compute a column for a run of batches. So the columns
to decode are just those that the final expressions reach.
"""
