"use strict";
// The threshold control. Each stop is [threshold, positives flagged, negatives flagged].
(() => {
  const slider = document.getElementById("threshold");
  if (!slider) return;
  const stops = JSON.parse(slider.dataset.stops);
  const [, positives, negatives] = stops[0];
  const count = (value) => Math.round(value).toLocaleString("en-US");
  const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.001 ? 3 : 1)}%`;
  const of = (whole) => (slider.dataset.weighted ? `of the weight of ${whole}` : `of ${whole}`);
  const write = (id, text) => { document.getElementById(id).textContent = text; };

  function place(name, x, y) {
    const dot = document.querySelector(`[data-marker="${name}"]`);
    const [left, right, bottom, top] = dot.dataset.box.split(" ").map(Number);
    dot.setAttribute("cx", left + x * (right - left));
    dot.setAttribute("cy", bottom + y * (top - bottom));
  }

  function show() {
    const [threshold, caught, accused] = stops[slider.value];
    const flagged = Math.round(caught) + Math.round(accused);
    const precision = caught + accused ? caught / (caught + accused) : 1;
    const cut = threshold === null ? "above every score" : String(Number(threshold.toPrecision(4)));
    slider.setAttribute("aria-valuetext", cut);
    write("cut", cut);
    write("flagged", count(flagged));
    write("flagged-note", `${percent((caught + accused) / (positives + negatives))} ${of("all rows")}`);
    write("caught", count(caught));
    write("caught-note", `${percent(caught / positives)} ${of("the positives")}`);
    write("accused", count(accused));
    write("accused-note", `${percent(1 - precision)} ${of("flags")}, ${percent(accused / negatives)} ${of("negatives")}`);
    write("missed", count(Math.round(positives) - Math.round(caught)));
    write("missed-note", `${percent(1 - caught / positives)} ${of("the positives")}`);
    place("roc", accused / negatives, caught / positives);
    place("precision", caught / positives, precision);
  }

  slider.addEventListener("input", show);
  document.getElementById("reset").addEventListener("click", () => {
    slider.value = slider.defaultValue;
    show();
  });
  show();
})();
