sources += files(
  'channel.c',
  'detach.c',
  'identity.c',
  'listener.c',
  'meeting.c',
  'mounts.c',
  'status_text.c',
)
