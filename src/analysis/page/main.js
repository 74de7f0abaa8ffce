// Puts the page together.

document.getElementById("subject").textContent = subject();
document.title = `flowfs report: ${cut(subject(), 100)}`;
document.querySelector("footer").textContent = `Made by flowfs ${data.version}`;
fill(document.querySelector("main"), {}, [
  summarySection(), report.requests && tiles(),
  timeSections(spansSection(), bandwidthSection(), requestsSection(), heatmapSection(),
    offsetsSection()),
  phasesSection(), spanTables(), tableSections(),
]);

drawCharts();
// The charts may have made the page long enough for a scroll bar, which narrows it.
drawCharts();
addEventListener("resize", drawCharts);
