sources += files(
  'cli.c',
  'command.c',
  'launcher.c',
  'mount.c',
  'run.c',
  'unmount.c',
)
