// Making elements, and putting values into words. Strings only ever become text nodes.

/** `kind` is a tag with its classes, such as "span.pill.good". Children that are false or null are passed over. */
function element(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  fill(made, ...children);
  return made;
}

function fill(parent, ...children) {
  parent.replaceChildren(...children.flat().filter(Boolean));
}

function withAttributes(made, attributes) {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

function button(kind, onClick, ...children) {
  const made = element(`button.${kind}`, ...children);
  made.addEventListener("click", onClick);
  return made;
}

/** Names a control, so that it keeps the keyboard's focus when it is drawn again. */
function named(name, made) {
  return withAttributes(made, { "data-name": name });
}

function redraw(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.name;
  fill(parent, ...children);
  if (focused) parent.querySelector(`[data-name="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

/** Arrow keys, Home and End move among the controls inside that match `selector`. */
function arrowKeys(parent, selector, back, forth) {
  parent.addEventListener("keydown", (event) => {
    const controls = [...parent.querySelectorAll(selector)];
    const at = controls.indexOf(event.target);
    const next = controls[{ [back]: at - 1, [forth]: at + 1, Home: 0, End: controls.length - 1 }[event.key]];
    if (at < 0 || !next || event.altKey) return;
    event.preventDefault();
    next.focus();
  });
  return parent;
}

const pill = (tone, text) => element(`span.pill.${tone}`, text);
const remark = (text) => element("p.remark", text);
const failure = (error) => withAttributes(element("p.remark.failure", error.message), { role: "alert" });

function pathText(path) {
  const cut = path.lastIndexOf("/") + 1;
  return element("bdi.path", element("span.faint", path.slice(0, cut)), path.slice(cut));
}

const arrow = () => element("span.faint", " → ");
const number = (count) => count.toLocaleString("en-US");
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const dateText = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const clockText = new Intl.DateTimeFormat(undefined, CLOCK).format;
const exactClockText = new Intl.DateTimeFormat(undefined, { ...CLOCK, fractionalSecondDigits: 3 }).format;

/** In the largest of `units` that it reaches. */
function measure(value, units) {
  const [name, size] = Object.entries(units).findLast(([, size], index) => value >= size || !index);
  return `${number(Math.round((10 * value) / size) / 10)} ${name}`;
}

const sizeText = (bytes) => measure(bytes, { B: 1, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30 });
const durationText = (milliseconds) => measure(milliseconds, { ms: 1, s: 1e3, min: 6e4, h: 36e5, d: 864e5 });
