"""`signoff hook`: the program that a coding agent runs before and after each tool.

It starts for every call, so on its usual path it imports only the standard library.
"""
