// Light or dark: the system's choice, until the user makes another.

const THEME_KEY = "weirmq-theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

/** Fires `sendChange` once the new colors apply. */
export const themeEvents = new EventTarget();

/** @param {HTMLElement} button */
export function initThemeToggle(button) {
  const getSystemTheme = () => (systemIsDark.matches ? "dark" : "light");
  const getCurrentTheme = () => localStorage.getItem(THEME_KEY) ?? getSystemTheme();
  const getOtherTheme = () => (getCurrentTheme() === "dark" ? "light" : "dark");

  function applyTheme() {
    document.documentElement.dataset.theme = getCurrentTheme();
    button.textContent = getOtherTheme() === "dark" ? "Dark theme" : "Light theme";
    themeEvents.dispatchEvent(new Event("change"));
  }

  button.onclick = () => {
    if (getOtherTheme() === getSystemTheme()) localStorage.removeItem(THEME_KEY);
    else localStorage.setItem(THEME_KEY, getOtherTheme());
    applyTheme();
  };
  systemIsDark.onchange = applyTheme;
  applyTheme();
}
