sources += files(
  'channel.c',
  'detach.c',
  'listener.c',
  'mounts.c',
)
