sources += files(
  'commands.c',
  'crew.c',
  'daemon.c',
  'guardian.c',
  'mounts.c',
  'namespace.c',
  'recording.c',
  'session.c',
  'shutdown.c',
  'startup.c',
  'status.c',
  'stores.c',
)
