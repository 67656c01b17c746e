// Search, filters and paging. Evidence reaches the page only through textContent, never as markup.
"use strict";

const PAGE = 50;
const HOUR = 3600;
const DAY = 24 * HOUR;
const WEEK = 7 * DAY;
const MONDAY = 4 * DAY; // The first Monday of 1970.
const STEPS = [
  [60, "minute"], [600, "10 minutes"], [HOUR, "hour"], [6 * HOUR, "6 hours"], [DAY, "day"], [WEEK, "week"],
  [4 * WEEK, "4 weeks"], [52 * WEEK, "52 weeks"], [5200 * WEEK, "5,200 weeks"], [52000 * WEEK, "52,000 weeks"],
];

const number = (value) => value.toLocaleString("en");
const moment = (seconds) => new Date(seconds * 1000).toISOString().replace("T", " ").slice(0, 19);
const day = (seconds) => moment(seconds).slice(0, 10);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function* groups(values, size) {
  for (let start = 0; start < values.length; start += size) yield values.slice(start, start + size);
}

// The places in an item, as page.py packs it. Each text is a number that points into `texts`.
const [TIME, FACETS, LABELS, TITLE, LINES, SIDES, FACTS] = [0, 1, 2, 3, 4, 5, 6];

class List {
  constructor(section) {
    this.section = section;
    Object.assign(this, JSON.parse(this.part("script").textContent)); // texts, items, noun, made, printed
    this.form = this.part("form");
    this.part(".static").remove();
    this.part(".live").hidden = false;
    this.form.addEventListener("submit", (event) => event.preventDefault());
    this.form.addEventListener("input", () => this.filter());
    this.part(".clear").addEventListener("click", () => {
      this.showOnly();
      this.form.elements.search.focus({ preventScroll: true }); // The button has gone.
    });
    this.part(".previous").addEventListener("click", () => this.turn(-1));
    this.part(".next").addEventListener("click", () => this.turn(1));
    addEventListener("beforeprint", () => this.drawForPrint());
    addEventListener("afterprint", () => {
      this.part(".list").replaceChildren(...this.onScreen);
      this.describe();
    });
    this.filter();
  }

  part(selector) {
    return this.section.querySelector(selector);
  }

  // Clear the filters, then choose one facet, if given.
  showOnly(facet) {
    this.form.reset();
    for (const option of this.form.querySelectorAll(".facet option")) if (option.value === facet) option.selected = true;
    this.filter();
  }

  period() {
    const { period, from, to } = this.form.elements;
    for (const input of [from, to]) input.parentElement.hidden = period.value !== "dates";
    if (period.value === "dates") {
      return [from.value ? from.valueAsNumber / 1000 : -Infinity, to.value ? to.valueAsNumber / 1000 + DAY : Infinity];
    }
    if (period.value === "week") {
      const monday = Math.floor((this.made - MONDAY) / WEEK) * WEEK + MONDAY;
      return [monday - WEEK, monday];
    }
    return period.value ? [this.made - period.value * DAY, Infinity] : null;
  }

  // A test for one word of the search. Each distinct text is searched once, however many items share it.
  holds(word) {
    this.lowered ??= this.texts.map((text) => text.toLowerCase());
    const found = this.lowered.map((text) => text.includes(word));
    const any = (texts, first, step) => {
      for (let index = first; index < texts.length; index += step) if (found[texts[index]]) return true;
      return false;
    };
    return (item) => found[item[TITLE]] || any(item[LINES], 0, 1) || any(item[LABELS], 1, 2) ||
      any(item[FACTS], 1, 2) || [1, 2, 3].some((first) => any(item[SIDES], first, 4));
  }

  filter() {
    const tests = [];
    this.chosen = [];
    for (const select of this.form.querySelectorAll(".facet")) {
      if (!select.value) continue;
      const facet = Number(select.value);
      tests.push((item) => item[FACETS].includes(facet));
      this.chosen.push(`${select.name}: ${select.selectedOptions[0].text}`);
    }
    const period = this.period();
    if (period) {
      const [start, end] = period;
      tests.push((item) => item[TIME] !== null && item[TIME] >= start && item[TIME] < end);
      if (isFinite(start)) this.chosen.push(`from ${moment(start).slice(0, 16)}`);
      if (isFinite(end)) this.chosen.push(`before ${moment(end).slice(0, 16)}`);
    }
    const search = this.form.elements.search.value.trim();
    if (search) {
      tests.push(...search.toLowerCase().split(/\s+/).map((word) => this.holds(word)));
      this.chosen.push(`search: ${search}`);
    }
    this.matches = this.items.filter((item) => tests.every((test) => test(item)));
    const order = Number(this.form.elements.order.value);
    if (order) this.matches.sort((a, b) => order * (a[TIME] - b[TIME]));
    this.page = 0;
    this.draw();
    if (this.part(".over-time")) this.drawOverTime();
  }

  turn(by) {
    this.page += by;
    this.draw();
    this.part(".list summary").focus();
    this.part(".status").scrollIntoView();
  }

  describe(extra = "") {
    const [found, all] = [this.matches.length, this.items.length];
    const noun = this.noun + (all === 1 ? "" : "s");
    const counted = this.chosen.length ? `${number(found)} of ${number(all)}` : number(all);
    const chosen = this.chosen.length ? ` (${this.chosen.join("; ")})` : "";
    this.part(".status").textContent = `${counted} ${noun}${chosen}${extra}`;
  }

  draw() {
    const pages = Math.ceil(this.matches.length / PAGE);
    this.onScreen = this.matches.slice(this.page * PAGE, (this.page + 1) * PAGE).map((item) => this.element(item));
    if (this.onScreen.length === 1) this.onScreen[0].open = true;
    this.part(".list").replaceChildren(...this.onScreen);
    this.part(".list").hidden = !pages;
    this.part(".clear").hidden = !this.chosen.length;
    this.part(".none").hidden = pages > 0;
    this.part(".pager").hidden = pages < 2;
    this.part(".pager span").textContent = `Page ${number(this.page + 1)} of ${number(pages)}`;
    this.part(".previous").disabled = this.page === 0;
    this.part(".next").disabled = this.page + 1 >= pages;
    this.describe();
  }

  drawForPrint() {
    const elements = this.matches.slice(0, this.printed).map((item) => this.element(item));
    for (const element of elements) element.open = this.noun === "event";
    this.part(".list").replaceChildren(...elements);
    if (this.matches.length > this.printed) this.describe(`. Only the first ${number(this.printed)} are printed.`);
  }

  // The same elements as the macro `item` in report.html.
  element(item) {
    const text = (index) => this.texts[index];
    const labels = [...groups(item[LABELS], 2)].map(([tone, label]) => make("span", `word ${text(tone)}`, text(label)));
    const lines = item[LINES].map((line) => make("span", "text", text(line)));
    const summary = make("summary", "",
      make("span", "labels", ...labels),
      make("span", "main", make("span", "title", text(item[TITLE])), ...lines),
      make("time", "", item[TIME] === null ? "no date" : moment(item[TIME])));
    const body = make("div", "body");
    if (item[SIDES].length) {
      const rows = make("tbody", "");
      for (const [differs, name, ...sides] of groups(item[SIDES], 4)) {
        const cells = sides.map((side) => make("td", "", text(side)));
        rows.append(make("tr", differs ? "differs" : "", make("th", "", text(name)), ...cells));
      }
      const head = make("tr", "", ...["Item", "Declared", "Observed"].map((name) => make("th", "", name)));
      body.append(make("table", "sides", make("thead", "", head), rows));
    }
    const facts = make("dl", "facts");
    for (const [name, value] of groups(item[FACTS], 2)) facts.append(make("dt", "", text(name)), make("dd", "", text(value)));
    body.append(facts);
    return make("details", "item", summary, body);
  }

  drawOverTime() {
    const dated = this.matches.filter((item) => item[TIME] !== null);
    this.part(".over-time").hidden = !dated.length;
    if (!dated.length) return;
    const first = dated.reduce((least, item) => Math.min(least, item[TIME]), Infinity);
    const last = dated.reduce((most, item) => Math.max(most, item[TIME]), -Infinity);
    const [step, stepName] = STEPS.find(([seconds]) => (last - first) / seconds < 45);
    const start = Math.floor((first - MONDAY) / step) * step + MONDAY;
    const bins = Array.from({ length: Math.floor((last - start) / step) + 1 }, () => new Map());
    const words = new Map(); // A word -> its tone.
    for (const item of dated) {
      const bin = bins[Math.floor((item[TIME] - start) / step)];
      const [tone, word] = item[LABELS];
      words.set(word, tone);
      bin.set(word, (bin.get(word) ?? 0) + 1);
    }
    const tones = ["good", "info", "plain", "warn", "human", "bad"];
    const stacked = [...words].sort((a, b) => tones.indexOf(this.texts[a[1]]) - tones.indexOf(this.texts[b[1]]));
    const highest = Math.max(...bins.map((bin) => [...bin.values()].reduce((sum, count) => sum + count, 0)));
    const label = (seconds) => moment(seconds).slice(0, step < DAY ? 16 : 10);

    this.part(".plot").replaceChildren(...bins.map((bin, index) => {
      const from = start + index * step;
      const present = stacked.filter(([word]) => bin.has(word));
      const column = make("div", "", ...present.map(([word, tone]) => {
        const part = make("span", this.texts[tone]);
        part.style.height = `${(100 * bin.get(word)) / highest}%`;
        return part;
      }));
      column.title = [label(from), ...present.map(([word]) => `${this.texts[word]}: ${number(bin.get(word))}`)].join("\n");
      if (step >= DAY && bin.size) {
        column.className = "zoom";
        column.addEventListener("click", () => this.showDays(from, from + step - DAY));
      }
      return column;
    }));
    this.part(".scale").textContent = `Calls per ${stepName}, at most ${number(highest)}`;
    this.part(".key").replaceChildren(...stacked.map(([word, tone]) => make("span", this.texts[tone], this.texts[word])));
    const ends = new Set([label(start), label(start + (bins.length - 1) * step)]);
    this.part(".axis").replaceChildren(...[...ends].map((end) => make("span", "", end)));
  }

  showDays(first, last) {
    const { period, from, to } = this.form.elements;
    [period.value, from.value, to.value] = ["dates", day(first), day(last)];
    this.filter();
  }
}

for (const section of document.querySelectorAll("section.browse")) {
  const list = new List(section);
  for (const link of document.querySelectorAll(`a[href="#${section.id}"][data-facet]`)) {
    link.addEventListener("click", () => list.showOnly(link.dataset.facet));
  }
}
addEventListener("beforeprint", () => {
  for (const more of document.querySelectorAll("details.more")) more.open = true;
});
