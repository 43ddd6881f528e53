"""Measures of a result's quality, the verdict that follows, and the report that shows both."""
