sources += files(
  'diff.c',
  'diff_print.c',
  'diff_side.c',
  'launches.c',
  'overhead_report.c',
  'phases.c',
  'phases_inferred.c',
  'processes_report.c',
  'report.c',
  'runs_report.c',
  'summed.c',
)
