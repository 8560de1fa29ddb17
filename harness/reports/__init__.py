"""What a check found, as values that print, draw and save themselves."""
