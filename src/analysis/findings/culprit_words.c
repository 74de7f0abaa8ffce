/* A culprit as a finding. */
#include "analysis/findings/culprits.h"

#include "analysis/findings/finding.h"
#include "base/json.h"
#include "base/text.h"
#include "base/words.h"

struct words words_requests(const struct lag *lag)
{
	static const char *const nouns[] = {"write", "read", "fsync", "metadata request"};
	union likeness likeness = lag->worst.alike.likeness;
	struct words noun = {""};

	likeness.pause = false;
	if (lag->work == WORK_META && lag->one_op)
		text_append(noun.text, sizeof(noun.text), "%s request", op_table[likeness.op].name);
	return words_count((int64_t)lag->count, *noun.text ? noun.text : nouns[work_of(likeness)]);
}

static struct words evidence_of(const struct culprit *culprit)
{
	const struct lag *lag = &culprit->lag;
	struct words words = {""};

	if (lag->work == WORK_PAUSE)
		text_append(words.text, sizeof(words.text),
			    "it paused for %s in all before %s, where its peers pause for %s",
			    words_duration(lag->took_ns).text, words_requests(lag).text,
			    words_duration(lag->took_ns - lag->lost_ns).text);
	else
		text_append(words.text, sizeof(words.text),
			    "%s took %s in the store, where the same take %s %s",
			    words_requests(lag).text, words_duration(lag->took_ns).text,
			    words_duration(lag->took_ns - lag->lost_ns).text,
			    culprit->kind == CULPRIT_FILE ? "on other files" : "for its peers");
	if (culprit->path && culprit->kind != CULPRIT_FILE)
		text_append(words.text, sizeof(words.text), ". It lost that time on %s",
			    words_fit(culprit->path, PATH_COLUMNS, false).text);
	return words;
}

static json_t *name_host(const struct culprit *culprit, const char *evidence, json_t *findings)
{
	struct words rank = {""};

	if (culprit->one_rank)
		text_append(rank.text, sizeof(rank.text), ", with rank %d,",
			    culprit->process->key.rank);
	return finding_add(
		findings, "slow_host",
		culprit->lag.work == WORK_PAUSE
			? "Check that host's load and its limits on CPU; report --host shows its requests."
			: "Check that host's load, its network and its client of the filesystem; report --host shows its requests.",
		"Host %s%s is slower than the others: %s.", culprit->process->host, rank.text,
		evidence);
}

static json_t *name_caller(const struct culprit *culprit, const char *evidence, json_t *findings)
{
	const struct peer_process *process = culprit->process;

	if (culprit->kind == CULPRIT_HOST)
		return name_host(culprit, evidence, findings);
	if (culprit->kind == CULPRIT_RANK)
		return finding_add(
			findings, "straggler",
			culprit->lag.work == WORK_PAUSE
				? "Check its host's load, and what it does between requests; --categories default,sched shows whether it waits for a CPU."
				: "Check its host, and the disk or server that holds its files; report --rank shows its requests.",
			"Rank %d on %s is a straggler: %s.", process->key.rank, process->host,
			evidence);

	json_t *finding = finding_add(
		findings, "slow_process",
		"Check the disk or server that holds its files; report --pid shows its requests.",
		"Process %d on %s is slow among the %u that run %s: %s.", process->key.pid,
		process->host, culprit->lag.worst.peers, process->key.comm, evidence);
	json_object_set_new(finding, "pid", json_integer(process->key.pid));
	if (finding)
		member_set_name(finding, "comm", process->key.comm);
	return finding;
}

void culprit_name(const struct culprit *culprit, size_t unnamed, json_t *findings)
{
	const struct peer_process *process = culprit->process;
	const struct lag *lag = &culprit->lag;
	struct words evidence = evidence_of(culprit);
	json_t *finding;

	/* Sums have folded several into that one. */
	if (culprit->kind == CULPRIT_PROCESS && !process->key.pid)
		return;
	if (unnamed)
		text_append(evidence.text, sizeof(evidence.text), ". %zu more %s slow too", unnamed,
			    unnamed == 1 ? "is" : "are");
	if (process)
		finding = name_caller(culprit, evidence.text, findings);
	else
		finding = finding_add(
			findings, "slow_file",
			"Check the disk or server that holds it, and whether it has moved to slower storage or is in use elsewhere; report --path shows its requests.",
			"File %s is slow: %s.", words_fit(culprit->path, PATH_COLUMNS, false).text,
			evidence.text);
	if (!finding)
		return;

	if (process && process->key.rank >= 0 &&
	    (culprit->kind != CULPRIT_HOST || culprit->one_rank))
		json_object_set_new(finding, "rank", json_integer(process->key.rank));
	if (process)
		member_set_name(finding, "host", process->host);
	if (culprit->path)
		member_set_name(finding, "path", culprit->path);

	/* Its peers wait for a caller. */
	finding_weigh(finding, CULPRIT_WEIGHT * lag->lost_ns * (process ? lag->worst.peers : 1));
}
