sources += files(
  'error.c',
  'hash.c',
  'intern.c',
  'json.c',
  'launch.c',
  'log.c',
  'ops.c',
  'proc.c',
  'sort.c',
  'text.c',
  'thread.c',
  'units.c',
)
