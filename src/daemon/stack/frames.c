#include "daemon/stack/frames.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "daemon/stack/source.h"

#define FRAME_TEXT_MAX 200
#define MOST_LINES 512

/* Of many frames before the program's own, those at either end are kept, in so many bytes. */
#define END_BYTES (STACK_FRAMES_BYTES / 3)

/* clang-format off */
/* Runtimes, interpreters, and the libraries between a program and its files, wherever they lie. */
static const char *const foreign_files[] = {
	"[[]*", "ld-*", "libc[.-]*", "libm[.-]*", "libpthread[.-]*", "librt[.-]*", "libdl[.-]*",
	"libstdc++*", "libc++*", "libgcc_s*", "libgfortran*", "libifcore*", "libflang*", "libnvf*",
	"libgomp*", "libomp*", "libiomp*", "lib[atl]san*", "libffi*", "libaio*", "liburing*",
	"*libflowfs*", "shortcut-????????????????.so", "libdarshan*", "libmpi*", "libopen-*", "libmca_*", "mca_*",
	"libpmi*", "libuc[mpst].*", "libfabric*", "libhdf5*", "libpnetcdf*", "libnetcdf*",
	"libadios*", "liblustre*", "python*", "libpython*", "*.cpython-*", "*.abi3.so", "perl*",
	"bash", "dash", "libjvm*", "libjava*", "libnio*", "libjulia*", "libR.so", NULL};

/* Their functions, for a program that has them linked in. */
static const char *const foreign_functions[] = {
	"_*", "std::*", "MPI*", "PMPI*", "mpi_*", "pmpi_*", "ADIO*", "ompi_*", "opal_*", "mca_*",
	"H5*", "h5*_c", "h5*_f", "ncmpi*", "nfmpi_*", "nf90*", "nc_*", "NC*_*", "nc4_*",
	"flowfs_*", "darshan_*", NULL};

static const char *const system_libraries[] = {"/lib*", "/usr/lib*.so*", NULL};

/* An address in one of these helps nobody, but a line does. */
static const char *const system_programs[] = {"/bin/*", "/sbin/*", "/usr/bin/*", "/usr/sbin/*",
	NULL};

static const char *const system_sources[] = {
	"/usr/include/*", "*/include/c++/*", "*/include/bits/*", "*/sysdeps/*", "*/libgfortran/*",
	NULL};
/* clang-format on */

struct frame_line {
	char text[FRAME_TEXT_MAX];
	const struct region *region;
	bool is_own;
	bool has_source;
};

struct frame_lines {
	struct frame_line list[MOST_LINES];
	unsigned count;
};

static bool is_among(const char *const *patterns, const char *text)
{
	while (*patterns && fnmatch(*patterns, text, 0) != 0)
		patterns++;
	return *patterns;
}

static bool is_own_file(const struct region *region)
{
	return region->inode && !is_among(system_libraries, region->path) &&
	       !is_among(foreign_files, region_name(region));
}

/* A C++ name that is left as it was linked begins with an underscore too. */
static bool is_own_function(const char *name)
{
	if (strncmp(name, "_Z", 2) == 0)
		return !is_among((const char *const[]){"_ZS*", "_ZNS*", "_ZNKS*", NULL}, name);
	return !is_among(foreign_functions, name);
}

void frames_load_sources(struct walk *walk)
{
	for (const struct frame *frame = walk->frames; frame < walk->frames + walk->sure; frame++)
		if (frame->object && is_own_file(frame->region))
			objects_load_source(walk->objects, walk->capture, frame->region,
					    frame->object);
}

static void add_line(struct frame_lines *lines, const struct frame *frame,
		     const struct source_line *source)
{
	if (lines->count == MOST_LINES)
		return;

	struct frame_line *line = &lines->list[lines->count++];
	const char *function = source->function;
	char place[FRAME_TEXT_MAX - SOURCE_NAME_MAX - 3];

	line->region = frame->region;
	line->has_source = source->file && source->line > 0 && !frame->is_vague;
	line->is_own = is_own_file(frame->region) && is_own_function(function) &&
		       !(line->has_source ? is_among(system_sources, source->file)
					  : is_among(system_programs, frame->region->path));
	if (line->has_source)
		snprintf(place, sizeof(place), "%.56s:%d", basename(source->file), source->line);
	else
		snprintf(place, sizeof(place), "%.56s+0x%" PRIx64,
			 *frame->region->path ? region_name(frame->region) : "?", frame->address);
	snprintf(line->text, sizeof(line->text), "%s%s%s%s", function, *function ? " (" : "", place,
		 *function ? ")" : "");
}

static void add_lines(struct frame_lines *lines, const struct walk *walk, const struct frame *frame)
{
	const struct source_place *place = NULL;

	if (frame->object) {
		board_turn_to(walk->objects->desk, frame->object->matter);
		place = source_find(frame->object, frame->address);
	}
	if (!place)
		add_line(lines, frame, &(struct source_line){.line = 0});
	for (unsigned i = 0; place && i < place->count; i++)
		add_line(lines, frame, &place->lines[i]);
}

/* In a program that has lines, what has none is a library that was linked in. */
static int find_own(const struct frame_lines *lines)
{
	int own = -1;

	for (unsigned i = 0; i < lines->count; i++) {
		const struct frame_line *line = &lines->list[i];

		if (!line->is_own || (own >= 0 && line->region != lines->list[own].region))
			continue;
		if (line->has_source)
			return (int)i;
		if (own < 0)
			own = (int)i;
	}
	return own;
}

/* Those from *FROM up to *TO do not fit before the program's own. */
static void choose_gap(const struct frame_lines *lines, int own, int *from, int *to)
{
	size_t used = 0;

	for (*from = 0; *from < own && used < END_BYTES; ++*from)
		used += strlen(lines->list[*from].text) + 1;
	for (*to = MAX(own, 0); *to > *from && used < 2 * END_BYTES; --*to)
		used += strlen(lines->list[*to - 1].text) + 1;
}

void frames_describe(const struct walk *walk, struct record_stack *stack)
{
	static struct frame_lines lines;
	size_t used = 0;
	int from, to;

	lines.count = 0;
	for (unsigned i = 0; i < walk->sure; i++)
		add_lines(&lines, walk, &walk->frames[i]);

	int own = find_own(&lines);
	choose_gap(&lines, own, &from, &to);
	stack->count = 0;
	stack->own = -1;
	for (int i = 0; i < (int)lines.count; i++) {
		bool is_cut =
			used + strlen(lines.list[i].text) + sizeof(" ...") > STACK_FRAMES_BYTES;
		const char *text = is_cut || (i >= from && i < to) ? "..." : lines.list[i].text;

		if (i > from && i < to)
			continue;
		if (i == own && !is_cut)
			stack->own = (int)stack->count;
		used = (size_t)(stpcpy(stack->frames + used, text) + 1 - stack->frames);
		stack->count++;
		if (is_cut || used + sizeof("...") > STACK_FRAMES_BYTES)
			break;
	}
}
