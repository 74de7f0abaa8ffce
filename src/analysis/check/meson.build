sources += files(
  'check.c',
  'check_coverage.c',
  'check_functions.c',
)
