format_version: 1
description: Any parallel beam over half a turn; add pixel_mm for a calibrated result
beam: parallel
arc_deg: 180
