sources += files('inquiry.c', 'job.c', 'waits.c', 'watch.c')
