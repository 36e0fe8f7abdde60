"""Rows from the adaptive mixture that meet conditions and break no rule.

All of it is post-processing. It runs on the host, since its shapes follow the user's conditions.
"""
