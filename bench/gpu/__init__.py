"""The CUDA back end beside its peers. `./dev gpu` runs it.

It times with CUDA events, empties the cache before each call, lets the contenders take turns, and
compares their results. cases.py has each case's target.
"""
