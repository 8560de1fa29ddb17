"""What a task is tried on, and what its solution gives there.

It may run the teacher's code, or replay a practice file in its place. It decides no mark. The
cases depend on the assignment's seed alone, and practice files store answers under a digest of
each call, so a change to how a case is drawn makes older files unreadable.
"""
