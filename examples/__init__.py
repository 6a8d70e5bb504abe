"""Runnable examples: `python examples/NAME.py`, after `pip install ".[examples]"`.

Those on MovieLens use the ratings that GroupLens collected: see `movielens.py`.
"""
