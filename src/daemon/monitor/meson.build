sources += files(
  'activity.c',
  'callers.c',
  'inject.c',
  'meter.c',
  'monitor.c',
  'round.c',
  'snapshot.c',
)
