// What the browser keeps for a person: the token and unsent input. Signing out takes all of it, in every window.

const PREFIX = "millrace.";
const TOKEN_KEY = "millrace.token";
/** Changes at each sign-out. A tab that was asleep finds out by comparing it with its own copy. */
const SIGN_OUT_KEY = "millrace.signed-out";
/** These belong to the device. */
const LASTING = ["millrace.theme", SIGN_OUT_KEY];

/** @param {Storage} storage */
function forget(storage) {
  for (const key of Object.keys(storage)) if (key.startsWith(PREFIX) && !LASTING.includes(key)) storage.removeItem(key);
}

/** @returns Whether someone has signed out since this tab last looked. */
function followSignOut() {
  const [latest, known] = [localStorage.getItem(SIGN_OUT_KEY) ?? "", sessionStorage.getItem(SIGN_OUT_KEY)];
  sessionStorage.setItem(SIGN_OUT_KEY, latest);
  if (known === null || known === latest) return false;
  forget(sessionStorage);
  return true;
}

const reloadIfSignedOut = () => followSignOut() && location.reload();

export function signOut() {
  forget(localStorage);
  localStorage.setItem(SIGN_OUT_KEY, `${Date.now()}`);
  reloadIfSignedOut();
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY),
  /** @param {string} secret @param {boolean} remember On this device, and not only in this tab. */
  set(secret, remember) {
    // Another token is another person, who must not find the last one's name filled in.
    if (secret !== token.get()) forget(localStorage);
    for (const storage of [sessionStorage, localStorage]) storage.removeItem(TOKEN_KEY);
    (remember ? localStorage : sessionStorage).setItem(TOKEN_KEY, secret);
  },
};

/** Input that outlives leaving its view, and a reload of the tab. @param {string} name */
export const draft = (name) => ({
  get: () => sessionStorage.getItem(`${PREFIX}draft.${name}`),
  /** @param {string} text */
  set: (text) => sessionStorage.setItem(`${PREFIX}draft.${name}`, text),
  clear: () => sessionStorage.removeItem(`${PREFIX}draft.${name}`),
});

followSignOut();
for (const event of ["storage", "pageshow", "visibilitychange"]) addEventListener(event, reloadIfSignedOut);
