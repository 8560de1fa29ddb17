"""Translates the torch operations of one recorded call of a model into an equation.

``tape`` records the call. ``translator`` goes through the operations, and tests the formula that it
finds for each operation against the recorded result. ``codes`` explains how a tensor's entries are
followed from one operation to the next.
"""
