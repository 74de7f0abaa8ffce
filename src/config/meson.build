sources += files('config.c', 'file.c', 'flags.c', 'layer.c', 'options.c', 'values.c')
