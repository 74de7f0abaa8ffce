sources += files(
  'commands.c',
  'daemon.c',
  'guardian.c',
  'session.c',
  'shutdown.c',
  'startup.c',
  'status.c',
)
