sources += files(
  'incident.c',
  'incident_lines.c',
  'incidents.c',
)
