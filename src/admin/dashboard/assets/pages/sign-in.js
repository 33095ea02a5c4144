// The sign-in form. The token is stored once the broker has accepted it.

import { request, tokenStorage } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { errorAlert, field, form, note } from "../lib/widgets.js";

/**
 * @param {HTMLElement} root
 * @param {string | undefined} errorMessage
 * @param {() => void} onSignedIn
 */
export function renderSignIn(root, errorMessage, onSignedIn) {
  const input = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const outcome = h("div", {}, errorMessage && errorAlert(errorMessage));

  async function submit() {
    const token = input.value.trim();
    try {
      // An HTTP header value must be printable ASCII.
      if (!/^[ -~]+$/.test(token)) throw new Error("the admin token is wrong: it can hold only ASCII");
      await request("status", {}, { token });
    } catch (error) {
      patch(outcome, errorAlert(error));
      input.select();
      return;
    }
    tokenStorage.set(token);
    onSignedIn();
  }

  root.append(
    form(
      { class: "card stack sign-in" },
      submit,
      h("h1", {}, "Sign in"),
      field("Admin token", input),
      outcome,
      h("button", { class: "primary" }, "Sign in"),
      note(
        "Unless ",
        h("code", {}, "[admin]"),
        " sets one, the token is in the file ",
        h("code", {}, "admin-token"),
        " in the broker's data directory. It is kept until this tab closes.",
      ),
    ),
  );
  input.focus();
}
