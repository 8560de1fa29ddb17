"""What a teacher hands out: starters, practice files and the Gradescope zip."""
