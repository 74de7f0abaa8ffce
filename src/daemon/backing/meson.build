sources += files('calls.c', 'creds.c', 'engine.c', 'wide_uring.c')
