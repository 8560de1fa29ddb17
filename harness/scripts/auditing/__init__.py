"""Audits a whole experiment: one run of a training script, observed, with nothing declared.

``tracking`` follows the script's tensors, ``evidence`` keeps what was trained on and what was
scored, and ``rules`` judges that. Each imports only from those before it.
"""
