"""Works out who handed in what, and reads it as text.

It reads students' files, and never runs or changes them. It imports no torch.
"""
