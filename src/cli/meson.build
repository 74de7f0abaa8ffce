sources += files(
  'cli.c',
  'command.c',
  'courier.c',
  'launcher.c',
  'mount.c',
  'run.c',
  'unmount.c',
)
