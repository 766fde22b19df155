// Values that survive a reload. Where the browser forbids storage, they last as long as the page.

function storedValue(area, name) {
  let value = null;
  try {
    value = window[area].getItem(name);
  } catch {}
  return {
    get: () => value,
    set(next) {
      value = next;
      try {
        if (next === null) window[area].removeItem(name);
        else window[area].setItem(name, next);
      } catch {}
    },
  };
}

// One host may have several servers, each under a prefix and with keys of its own.
export const storedKey = storedValue("sessionStorage", `wakeful key ${location.pathname}`);
export const storedTheme = storedValue("localStorage", "wakeful theme");
