"""Fit, update, merge, refit, project, import and describe. Python, the command line and HTTP all call these.

Nothing is imported here, so that a command loads only what it uses.
"""
