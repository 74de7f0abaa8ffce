sources += files(
  'batch.c',
  'encode.c',
  'flags.c',
  'header.c',
  'feed.c',
  'packer.c',
  'pieces.c',
  'sink.c',
  'spool.c',
  'tracer.c',
  'writer.c',
)
