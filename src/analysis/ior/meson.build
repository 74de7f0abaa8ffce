sources += files(
  'ior.c',
  'ior_json.c',
  'ior_phases.c',
  'ior_summary.c',
)
