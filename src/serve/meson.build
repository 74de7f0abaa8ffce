sources += files(
  'activity.c',
  'callers.c',
  'fence.c',
  'flight.c',
  'inject.c',
  'pool.c',
  'request.c',
  'server.c',
  'watchdog.c',
  'wire.c',
  'worker.c',
)
