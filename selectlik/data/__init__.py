"""Files and frames to validated arrays, and formulas to designs. Grids are (visit, participant)."""
