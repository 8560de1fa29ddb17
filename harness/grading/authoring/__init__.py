"""What a teacher hands out: the starter, a practice file and the Gradescope zip.

It may run and mark the teacher's code, and never a student's. Nothing that it gives to students
may hold the solution.
"""
