"""Runs private copies of a torch model, as the ``Model`` that laws are checked on."""
