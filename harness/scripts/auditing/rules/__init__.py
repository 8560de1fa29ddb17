"""The rules of an audit. Each reads what a script trained on and scored, and judges it."""
