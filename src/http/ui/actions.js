// The dialogs for signing in, draining and resuming.

import { act, explain, get, setToken } from "./api.js";
import { button, find, number, toast } from "./dom.js";

/** @typedef {"drain" | "resume"} Verb */

const TITLES = { drain: "Drain", resume: "Resume" };

/**
 * Opens a dialog, which stays open with the cause if `submit` fails.
 * @param {string} id @param {(field: (name: string) => string) => Promise<void>} submit
 */
function ask(id, submit) {
  const [dialog, form] = [find(id, HTMLDialogElement), find(`${id} form`, HTMLFormElement)];
  const error = find(`${id} .error`, HTMLElement);
  error.replaceChildren();
  form.onreset = () => dialog.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      await submit((name) => String(new FormData(form).get(name)));
      form.reset();
    } catch (cause) {
      error.textContent = explain(cause);
    }
  };
  dialog.showModal();
}

/** @param {string} nodes @param {Verb} verb */
export function operate(nodes, verb) {
  const reason = find("#act input[name=reason]", HTMLInputElement);
  [reason.value, reason.required] = ["", verb === "drain"];
  find("#act input[name=nodes]", HTMLInputElement).value = nodes;
  find("#act-title", HTMLElement).textContent = `${TITLES[verb]} nodes`;
  find("#act .primary", HTMLElement).textContent = TITLES[verb];
  ask("#act", async (field) => {
    const { changed } = await act(field("nodes").trim(), verb, field("reason"));
    toast(`${number(changed)} ${changed === 1 ? "node" : "nodes"} changed`);
  });
}

/** @param {string} nodes @param {Verb[]} verbs */
export function actionButtons(nodes, verbs) {
  const label = (/** @type {Verb} */ verb) => ({ "aria-label": `${TITLES[verb]} ${nodes.slice(0, 80)}` });
  return verbs.map((verb) => button(`${verb} ${nodes}`, TITLES[verb], () => operate(nodes, verb), label(verb)));
}

/** @param {() => void} done */
export function signIn(done) {
  ask("#token", async (field) => {
    setToken(field("token").trim());
    await get("v1/status").catch((cause) => {
      setToken(null);
      throw cause;
    });
    done();
  });
}
