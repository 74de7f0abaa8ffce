sources += files(
  'decode.c',
  'filter.c',
  'input.c',
  'lines.c',
  'pass.c',
  'progress.c',
  'scan.c',
  'sources.c',
  'traces.c',
  'warnings.c',
)
