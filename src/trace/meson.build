sources += files(
  'encode.c',
  'flags.c',
  'header.c',
  'feed.c',
  'order.c',
  'packer.c',
  'pieces.c',
  'sink.c',
  'spool.c',
  'tracer.c',
  'writer.c',
)
