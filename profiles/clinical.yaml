format_version: 1
description: A reference clinical fan-beam scanner with a curved detector and a 500 mm field
beam: fan
detector: curved
source_to_axis_mm: 550
source_to_detector_mm: 950
pixel_mm: 1.0
columns: 900
views: 1000
arc_deg: 360
size: 512
voxel_mm: 0.9765625
kvp: 120
