sources += files(
  'diff.c',
  'launches.c',
  'overhead_report.c',
  'phases.c',
  'phases_inferred.c',
  'processes_report.c',
  'report.c',
  'runs_report.c',
)
