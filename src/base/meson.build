sources += files(
  'error.c',
  'hash.c',
  'intern.c',
  'json.c',
  'log.c',
  'ops.c',
  'proc.c',
  'sort.c',
  'text.c',
  'thread.c',
  'units.c',
)
