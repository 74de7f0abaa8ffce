sources += files(
  'commands.c',
  'crew.c',
  'daemon.c',
  'guardian.c',
  'recording.c',
  'session.c',
  'shutdown.c',
  'startup.c',
  'status.c',
)
