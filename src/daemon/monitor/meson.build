sources += files(
  'activity.c',
  'callers.c',
  'inject.c',
  'monitor.c',
  'round.c',
  'shared.c',
  'snapshot.c',
)
