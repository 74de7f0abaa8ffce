sources += files('calls.c', 'inquiry.c', 'job.c', 'sleep.c', 'watch.c')
