#include "serve/monitor.h"

int monitor_init(struct monitor *monitor, const struct config *config, struct tracer *tracer)
{
	*monitor = (struct monitor){.callers = callers_new(tracer)};
	activity_init(&monitor->activity);
	injector_init(&monitor->injector);
	for (unsigned i = 0; i < config->inject.count; i++)
		injector_add(&monitor->injector, &config->inject.list[i]);
	return monitor->callers ? 0 : -ENOMEM;
}

void monitor_destroy(struct monitor *monitor)
{
	activity_destroy(&monitor->activity);
	callers_free(monitor->callers);
}
