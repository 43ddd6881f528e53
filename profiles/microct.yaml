format_version: 1
description: A reference cone-beam micro-CT scanner with a 1024 x 1024 flat panel
beam: cone
source_to_axis_mm: 100
source_to_detector_mm: 400
pixel_mm: 0.1
columns: 1024
rows: 1024
views: 1200
arc_deg: 360
kvp: 90
