sources += files(
  'callers.c',
  'fence.c',
  'flight.c',
  'pool.c',
  'request.c',
  'server.c',
  'watchdog.c',
  'wire.c',
  'worker.c',
)
