"""Code that the examined interpreter runs.

It must work on Python 3.8 without opdoctor installed: it uses the standard library, whatever it
examines, and relative imports.
"""
