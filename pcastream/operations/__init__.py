"""Fit, update, merge, refit, project, import and describe. Python, the command line and HTTP all call these."""
