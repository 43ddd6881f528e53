"""The keys that describe a scanner and a scan: profiles, ``--set``, and their precedence."""
