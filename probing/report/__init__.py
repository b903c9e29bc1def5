"""Saved results as a page, and as figures and tables for a paper.

`content` decides what is shown, as `charts` and `table`s that know no output format. `html` (with
`svg`) and `export` (with `plots`, `csv` and `latex`) write them.
"""
