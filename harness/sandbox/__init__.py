"""Runs code that is not trusted in a child process, which has limits and few rights.

It knows nothing of tasks or marks. It passes on requests, and checks each reply.
"""
