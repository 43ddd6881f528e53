format_version: 1
description: A reference industrial fan-beam scanner with a line detector of 704 elements
beam: fan
source_to_axis_mm: 600
source_to_detector_mm: 1200
pixel_mm: 0.1
columns: 704
views: 320
arc_deg: 360
size: 512
voxel_mm: 0.1
