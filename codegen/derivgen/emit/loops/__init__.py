"""Prints fusion groups as C++ loops, in files that include nothing of torch's.

It adds three things of its own: it fetches the next row early (`accesses.py`), cuts long
chains of maths (`chains.py`), and takes short rows in batches (`batches.py`).
"""
