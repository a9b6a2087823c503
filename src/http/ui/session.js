// Signing in and out.

import { explain, getOwn, leavesDoubt, storeToken, storedToken } from "./api.js";
import { openRequest, submitButton } from "./dialog.js";
import { el, find, setText } from "./dom.js";

/** @import { Caller, Status } from "./types.js" */

const NOTICE_KEY = "wikigate-signed-out";

export function startSession() {
  takeTokenFromLink();
  addEventListener("hashchange", () => takeTokenFromLink() && location.reload());

  setText(find("#signed-out"), sessionStorage.getItem(NOTICE_KEY) ?? "");
  sessionStorage.removeItem(NOTICE_KEY);

  showCaller(null);
  find("#sign").addEventListener("click", () => (storedToken() === null ? signIn() : signOut("")));
}

/** A link can carry a token after its `#`, which a browser sends to no server. */
function takeTokenFromLink() {
  const [, token] = /^#token=([!-~]+)$/.exec(location.hash) ?? [];
  if (token === undefined) return false;

  storeToken(token);
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

/** @param {Caller | null} caller */
export function showCaller(caller) {
  const signOutLabel = caller ? `Sign out ${caller.name}` : "Sign out";
  setText(find("#sign"), storedToken() === null ? "Sign in" : signOutLabel);
}

/**
 * Loads the page again, which is the sure way to forget all that was read with the token.
 * @param {string} notice What the new page says about it.
 */
export function signOut(notice) {
  storeToken(null);
  sessionStorage.setItem(NOTICE_KEY, notice);
  document.body.replaceChildren();
  location.reload();
}

function signIn() {
  const input = el("input", { name: "token", type: "password", required: "", autocomplete: "off" });
  const hint = el(
    "p",
    { class: "quiet" },
    "Use a token from ",
    el("code", {}, "wikigate token create"),
    ". It is kept until this tab closes.",
  );

  const send = async () => {
    const token = input.value.trim();
    const { caller } = await checkToken(token);

    storeToken(token);
    setText(find("#signed-out"), "");
    return `Signed in as ${caller?.name}, with the role ${caller?.role}`;
  };

  const fields = [hint, el("label", {}, "Token", input)];
  openRequest({ kind: "sign-in", title: "Sign in", fields, submit: submitButton("Sign in"), send });
}

/**
 * @param {string} token
 * @returns {Promise<Status>}
 */
async function checkToken(token) {
  const [odd] = /[^ -~]/u.exec(token) ?? [];
  if (odd !== undefined) {
    const code = odd.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0");
    throw new Error(`no token holds the character "${odd}" (U+${code}); copy the token again`);
  }

  try {
    return await getOwn("status", token);
  } catch (error) {
    // Unlike a write, a check that got no answer has had no effect.
    throw leavesDoubt(error) ? new Error(explain(error), { cause: error }) : error;
  }
}
