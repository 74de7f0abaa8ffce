sources += files(
  'ancestor.c',
  'board.c',
  'capture.c',
  'frames.c',
  'machine.c',
  'objects.c',
  'sample.c',
  'source.c',
  'stacks.c',
  'unwind.c',
  'unwinder.c',
)
