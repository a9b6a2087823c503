// Light or dark: as the system prefers, until the user chooses.

import { find, setText } from "./dom.js";

const THEME_KEY = "wikigate-theme";

/** @param {() => void} redraw Canvases do not follow the style sheet by themselves. */
export function startTheme(redraw) {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement;

  const apply = () => {
    root.dataset.theme =
      localStorage.getItem(THEME_KEY) ?? (prefersDark.matches ? "dark" : "light");
    setText(find("#theme"), root.dataset.theme === "dark" ? "Light" : "Dark");
  };
  const change = () => {
    apply();
    redraw();
  };

  prefersDark.addEventListener("change", change);
  find("#theme").addEventListener("click", () => {
    localStorage.setItem(THEME_KEY, root.dataset.theme === "dark" ? "light" : "dark");
    change();
  });
  apply();
}
