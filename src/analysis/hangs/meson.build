sources += files(
  'incident.c',
  'incident_lines.c',
  'incident_targets.c',
  'incidents.c',
)
