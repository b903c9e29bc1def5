"""Saved results as a page, and as figures and tables for a paper.

`content` gathers what `figures`, `tables` and `setup_tables` make of the results. `plots` draws the
charts on matplotlib's `Axes`, for both the page (`html`, `inline`) and the files (`export`,
`figure_files`). `terminal` gives the same scores as text.
"""
