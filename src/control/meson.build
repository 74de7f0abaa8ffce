sources += files(
  'channel.c',
  'detach.c',
  'identity.c',
  'connections.c',
  'meeting.c',
  'metrics_text.c',
  'mounts.c',
  'reach.c',
  'status_text.c',
  'unmounted.c',
)
