"""Which rows go where: pure arithmetic from (row groups, chain, epoch, topology) to batches.

Saved states are positions in these orders, so a change to any of them is a change of format.
"""
