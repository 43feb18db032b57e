"""Graphs, summaries and the HTML report."""
