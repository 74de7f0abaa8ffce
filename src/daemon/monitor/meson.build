sources += files(
  'activity.c',
  'callers.c',
  'inject.c',
  'monitor.c',
  'round.c',
  'snapshot.c',
)
