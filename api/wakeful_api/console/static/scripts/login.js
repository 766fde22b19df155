// Asks for a key where one is needed.

import { getJson } from "./api.js";
import { byId } from "./dom.js";
import { storedKey } from "./storage.js";

/** Resolves once the server has accepted a key. */
export async function logIn() {
  const refusal =
    storedKey.get() &&
    (await getJson("endpoints").then(
      () => null,
      (error) => error,
    ));
  // An outage is no reason to ask for the key again.
  if (refusal?.status === 401) storedKey.set(null);
  if (!storedKey.get()) await askForKey(refusal ? "The key is no longer valid." : "");
  byId("forget-key").hidden = false;
  byId("forget-key").addEventListener("click", () => {
    storedKey.set(null);
    // A reload clears everything that was fetched with the key.
    location.replace(location.pathname);
  });
}

async function askForKey(errorText) {
  const input = byId("key");
  byId("login").hidden = false;
  do {
    byId("key-error").textContent = errorText;
    input.ariaInvalid = Boolean(errorText);
    input.focus();
    input.select();
    await submission(byId("key-form"));
  } while ((errorText = await tryKey(input.value.trim().replace(/^bearer\s+/i, ""))));
  input.value = "";
  byId("login").hidden = true;
}

function submission(form) {
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      resolve();
    };
  });
}

/** Returns an error message, or an empty string if the key is accepted. */
async function tryKey(key) {
  if (!key) return "Enter a key.";
  storedKey.set(key);
  try {
    await getJson("endpoints");
    return "";
  } catch (error) {
    storedKey.set(null);
    return error.status === 401 ? "The server does not know this key." : error.message;
  }
}
