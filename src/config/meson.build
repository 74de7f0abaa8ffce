sources += files(
  'config.c',
  'file.c',
  'flags.c',
  'layer.c',
  'options.c',
  'rule.c',
  'values.c',
)
