sources += files('calls.c', 'creds.c', 'engine.c', 'own_ring.c')
