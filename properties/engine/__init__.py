"""Searches, judges and reduces the cases of any law."""
