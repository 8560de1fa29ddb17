"""Audits a whole experiment: one run of a script, observed, with nothing declared.

``following`` watches torch's calls, ``evidence`` keeps what was trained on and what was scored,
and ``rules`` judges that. Each imports only from those before it.
"""
