"""The keys that describe a scanner and a scan: profiles, their precedence, and what is lacking."""
