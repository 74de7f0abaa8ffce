// Puts the page together.

document.getElementById("subject").textContent = subject();
fill(document.querySelector("header"), {}, [commandLine()]);
document.title = `flowfs report: ${cut([total("runs") === 1 && list("runs")[0].label, subject()].filter(Boolean).join(" · "), 100)}`;
document.querySelector("footer").textContent = `Made by flowfs ${data.version}`;
fill(document.querySelector("main"), {}, [
  summarySection(), report.requests && tiles(),
  timeSections(spansSection(), bandwidthSection(), requestsSection(), heatmapSection(),
    offsetsSection()),
  html("p", {id: "unzoomed", class: "note"}), runsSection(), phasesSection(), spanTables(), tableSections(),
]);

showAddress();
drawCharts();
// The charts may have made the page long enough for a scroll bar, which narrows it.
drawCharts();
addEventListener("resize", drawCharts);

// Paper gets the folded parts, and charts that are drawn for its width and not shrunk to it.
addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("details:not([open])");
  const turn = toPaper => {
    closed.forEach(details => details.open = toPaper);
    isOnPaper = toPaper;
    drawCharts();
  };
  turn(true);
  addEventListener("afterprint", () => turn(false), {once: true});
});
