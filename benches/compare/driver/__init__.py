"""Builds the comparison program for each contender, runs it and judges the results."""
