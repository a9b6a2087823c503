// Building the page. Text from the gateway only ever becomes text nodes, never markup.

/** @typedef {Node | string | null} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
export function present(children) {
  return children.filter((child) => child !== null).filter((child) => child !== "");
}

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 */
export function findAs(selector, type) {
  const element = document.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`the page has no ${selector}`);
  return element;
}

/** @param {string} selector */
export function find(selector) {
  return findAs(selector, HTMLElement);
}

/**
 * @param {string} key Names the button, so that it keeps the focus when it is drawn again.
 * @param {Child} label
 * @param {() => unknown} action
 * @param {Record<string, string>} attributes
 */
export function button(key, label, action, attributes = {}) {
  const element = el("button", { type: "button", "data-key": key, ...attributes }, label);
  element.addEventListener("click", action);
  return element;
}

/**
 * @param {string} label
 * @param {() => unknown} action
 */
export function link(label, action) {
  return button(label, label, action, { class: "link" });
}

/** @param {Child[]} children */
export function quiet(...children) {
  return el("span", { class: "quiet" }, ...children);
}

/**
 * A list of names and values, without those that have no value.
 * @param {[name: string, value: Child][]} rows
 */
export function facts(rows) {
  const known = rows.filter(([, value]) => value);
  return el(
    "dl",
    {},
    ...known.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]),
  );
}

/**
 * Shows a text, and hides the element while there is none.
 * @param {HTMLElement} element
 * @param {string} text
 */
export function setText(element, text) {
  element.hidden = text === "";
  if (element.textContent !== text) element.textContent = text;
}

/**
 * @param {HTMLSelectElement} select
 * @param {[value: string, label: string][]} options
 * @param {string} chosen
 */
export function setOptions(select, options, chosen) {
  // Touching a list that is open would close it, so it is left alone while nothing differs.
  const key = JSON.stringify(options);
  if (select.dataset.options !== key) {
    select.dataset.options = key;
    select.replaceChildren(...options.map(([value, label]) => el("option", { value }, label)));
  }
  if (select.value !== chosen) select.value = chosen;
}

/** @type {WeakMap<HTMLElement, string>} */
const drawnFrom = new WeakMap();

/**
 * A click is lost if its button is replaced between the press and the release, so the part under
 * the pointer is drawn only after the release.
 * @type {{ target: Node, postponed: Map<HTMLElement, () => void> } | null}
 */
let press = null;

/**
 * Draws a part of the page, unless it already shows this data.
 * @param {HTMLElement} part
 * @param {unknown} data
 * @param {() => Child[]} draw
 */
export function render(part, data, draw) {
  if (press && part.contains(press.target)) {
    press.postponed.set(part, () => render(part, data, draw));
    return;
  }

  const key = JSON.stringify([data, document.documentElement.dataset.theme]);
  if (drawnFrom.get(part) === key) return;
  drawnFrom.set(part, key);

  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  part.replaceChildren(...present(draw()));

  if (focused instanceof HTMLElement) {
    const buttons = [...part.querySelectorAll("button")];
    const successor = buttons.find((other) => other.dataset.key === focused.dataset.key);
    successor?.focus({ preventScroll: true });
  }
}

addEventListener("pointerdown", ({ target, button: pressed }) => {
  if (pressed === 0 && target instanceof Element && target.closest("button")) {
    press = { target, postponed: press?.postponed ?? new Map() };
  }
});

for (const type of ["pointerup", "pointercancel"]) {
  addEventListener(type, () => {
    const ended = press;

    // The click comes after this event.
    setTimeout(() => {
      if (press !== ended) return;
      press = null;
      ended?.postponed.forEach((draw) => draw());
    });
  });
}
