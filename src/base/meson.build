sources += files('error.c', 'ops.c', 'thread.c')
sources += files('log.c', 'text.c', 'units.c')
