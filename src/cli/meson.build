sources += files(
  'arguments.c',
  'check.c',
  'cli.c',
  'command.c',
  'courier.c',
  'launcher.c',
  'mount.c',
  'reading.c',
  'run.c',
  'unmount.c',
)
