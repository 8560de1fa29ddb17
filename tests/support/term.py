"""A small assignment as a teacher's notebook, answers to it, and the platforms' tables."""

import json

TOML = """
title = "Homework 2"
solution = "hw.ipynb"

[tasks.neighbours]
defines = "neighbour_sum"
points = 6
directed = true

[tasks.essay]
by_hand = true
points = 4
description = "Why a sum?"
"""
GAP = "# YOUR CODE HERE\n    raise NotImplementedError"
RIGHT = "return torch.zeros_like(x).index_add(0, edge_index[1], x[edge_index[0]])"
BACKWARDS = "return torch.zeros_like(x).index_add(0, edge_index[0], x[edge_index[1]])"


def cell(kind, source, **metadata):
    stored = {"cell_type": kind, "metadata": metadata, "source": source.splitlines(keepends=True)}
    if kind == "code":
        output = {"output_type": "stream", "name": "stdout", "text": "SECRET output"}
        stored |= {"execution_count": 1, "outputs": [output]}
    return stored


def definition(body, name="neighbour_sum"):
    return f"def {name}(x, edge_index):\n    {body}"


def write_assignment(folder, cells=None, toml=TOML):
    if cells is None:
        cells = [
            cell("markdown", "# Message passing\n\nSum each node's in-neighbours."),
            cell("code", "import torch"),
            cell("code", definition(f"### BEGIN SOLUTION\n    {RIGHT}\n    ### END SOLUTION")),
            cell("markdown", "Why a sum?"),
            cell("markdown", "SECRET: it counts.", nbgrader={"solution": True}),
            cell(
                "code",
                definition(BACKWARDS, "backwards")
                + "\nMISTAKES = {'neighbour_sum': [('messages go against the edge', backwards)]}",
            ),
        ]
    folder.mkdir(exist_ok=True)
    (folder / "assignment.toml").write_text(toml)
    stored = {"nbformat": 4, "nbformat_minor": 4, "metadata": {"widgets": "SECRET"}, "cells": cells}
    (folder / "hw.ipynb").write_text(json.dumps(stored))
    return folder


CANVAS = """\
Student,ID,SIS User ID,SIS Login ID,Section,Homework 1 (501),Homework 2 (502),Current Score
,,,,,,Manual Posting,
    Points Possible,,,,,20.00,10.00,(read only)
"Müller, Zoë",4101,007,zoe,GNN,18.50,,92.50
"Li, Jo",4102,008,jo,GNN,EX,,
"Li, Jo",4103,009,jo2,GNN,12.00,3.00,50.00
"Ng, Al",4104,010,al,GNN,,,
"""
MOODLE = """\
Identifier,"Full name","Email address",Status,Grade,"Maximum grade","Grade can be changed",\
"Last modified (submission)","Last modified (grade)","Feedback comments"
"Participant 4101","Zoë Müller",zoe@example.org,"Submitted for grading -  - ",,10.00,Yes,\
"Monday, 5 October 2026, 2:14 PM",-,
"Participant 4102","Jo Li",jo@example.org,"Submitted for grading - 1 day 2 hours late",,10.00,Yes,\
"Wednesday, 7 October 2026, 7:00 PM",-,
"Participant 4103","Jo Li",jo2@example.org,"No submission - Graded",3.00,10.00,Yes,-,\
"Friday, 9 October 2026, 9:00 AM","Seen in class,
""by hand""."
"Participant 4104","Al Ng",al@example.org,"Submitted for grading -  - ",,10.00,Yes,\
"Monday, 5 October 2026, 3:00 PM",-,
"""
