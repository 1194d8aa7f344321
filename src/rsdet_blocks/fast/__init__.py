"""Faster modules that compute what the plain ones do, and the rules that swap them in."""
