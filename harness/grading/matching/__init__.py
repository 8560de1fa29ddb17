"""Gives a student's layer the solution's weights, however it lays its parameters out.

It may ask the work and the key about cases, and decides no mark. The rest of grading uses only
``matcher.py``, so another way of matching need only keep its class's public names.
"""
