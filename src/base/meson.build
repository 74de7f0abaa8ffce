sources += files('error.c', 'ops.c', 'thread.c')
