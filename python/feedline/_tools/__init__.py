"""Checks, diagnosis, pictures and the command line."""
