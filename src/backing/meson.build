sources += files('calls.c', 'creds.c', 'engine.c')
