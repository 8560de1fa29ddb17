"""Searches, judges and shrinks the cases of any law."""
