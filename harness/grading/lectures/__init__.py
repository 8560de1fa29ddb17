"""The built-in assignment. Nothing here may be imported before a sandbox is forked."""
