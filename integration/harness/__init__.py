"""Starts real servers and clients for the tests. `conftest.py` offers them as fixtures."""
