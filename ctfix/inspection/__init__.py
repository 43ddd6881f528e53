"""Looking at a scan before reconstructing it: a summary, the axis, and water's value."""
