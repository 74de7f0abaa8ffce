// The distributions of latency and of sizes, which are those of the whole run.

// GROUPS is a list of {tone, name, counts}, where COUNTS maps a bucket's upper limit to its count.
function drawHistogram(title, width, groups, format, relation) {
  const limits = [...new Set(groups.flatMap(each => [...each.counts.keys()]))];
  // Buckets that nothing fell into keep their place on the logarithmic axis.
  const positive = limits.filter(limit => limit > 0).sort((a, b) => a - b);
  positive.slice(1).forEach((next, i) => {
    for (let limit = positive[i] * 2; limit * 1.5 < next; limit *= 2)
      limits.push(limit);
  });
  limits.sort((a, b) => a - b);

  const plot = new Plot(title, width, 140, 56);
  const top = Math.max(largest(groups.flatMap(each => [...each.counts.values()])), 1) * 1.05;
  const slot = 1 / limits.length, bar = Math.min(slot * 0.8 / groups.length, 48 / plot.width);
  plot.valueAxis(top, rounded);
  limits.forEach((limit, i) => {
    groups.forEach(({tone, counts}, s) => {
      // One slow request among millions must still show.
      const height = Math.max(counts.get(limit) / top, 2 / plot.height);
      if (counts.get(limit))
        plot.box(`fill ${tone}`,
          [(i + 0.5) * slot + (s - groups.length / 2) * bar, 1 - height, bar, height], {rx: 2});
    });
    if (i % Math.ceil(58 / (slot * plot.width)) === 0)
      plot.xLabel((i + 0.5) * slot, format(limit));
  });
  return plot.hover(x => {
    const i = Math.floor(x * limits.length);
    return {
      area: [i * slot, 0, slot, 1],
      lines: [`${relation} ${format(limits[i])}`, ...groups.map(({tone, name, counts}) => {
        const number = counts.get(limits[i]) ?? 0;
        return key(tone, `${name}: ${count(number)} (${percent(number, sum([...counts.values()]))})`);
      })],
    };
  });
}

function histogramGroup(name, buckets, limit) {
  const counts = new Map(buckets.map(bucket => [bucket[limit], bucket.count]));
  return {name, counts, tone: DIRECTIONS.includes(name) ? name : "busy"};
}

function latencySection() {
  const ops = Object.entries(report.ops ?? {}).filter(([, op]) => op.latency?.length)
    .sort(([, a], [, b]) => b.dur_ns - a.dur_ns);
  if (!ops.length)
    return null;

  let shown = ops[0];
  const holder = chart(width => {
    const [name, op] = shown;
    card.querySelector(".note").textContent =
      `p50 ${duration(op.p50_ns)}, p99 ${duration(op.p99_ns)}, max ${duration(op.max_ns)}`;
    return drawHistogram("Latency", width, [histogramGroup(name, op.latency, "below_ns")],
      duration, "below");
  });
  const select = choice("Operation", ops.map(([name]) => name), i => {
    shown = ops[i];
    holder.redraw();
  });
  const card = section("latency", "Latency", "", select, holder);
  return card;
}

function sizesSection() {
  const used = DIRECTIONS.filter(name => report.access?.[name]?.sizes?.length);
  if (!used.length)
    return null;

  const groups = used.map(name => histogramGroup(name, report.access[name].sizes, "up_to"));
  const part = kind => percent(sum(used.map(name => report.access[name][kind])),
    sum(used.map(name => report.access[name].transfers)));
  return section("sizes", "Transfer sizes", `${part("sequential")} sequential`, directionKeys(),
    chart(width => drawHistogram("Transfer sizes", width, groups, bytes, "up to")));
}
