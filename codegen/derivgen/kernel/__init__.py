"""Groups each function's element-wise work and row reductions into loops, for every back end.

spelling.py   what each value is in a loop's instructions
ties.py       what must stay on ATen
partition.py  which values share a loop
building.py   a group's steps
programs.py   a function, with each group tried first and ATen's calls as its fallback
"""
