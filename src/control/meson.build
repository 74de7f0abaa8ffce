sources += files(
  'channel.c',
  'detach.c',
  'listener.c',
  'mounts.c',
  'status_text.c',
)
