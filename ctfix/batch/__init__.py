"""The unattended run: finds scans, runs each in a child process, and indexes the results.

It keeps no state but the results themselves, each of which records what it was made from.
"""
