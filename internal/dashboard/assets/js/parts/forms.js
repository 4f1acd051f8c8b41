import { app, fail, nameOf } from "../app.js";
import { h } from "../dom.js";

const typingPause = 200;
const units = [["60", "minutes"], ["3600", "hours"], ["86400", "days"]];

export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));

export const textInput = (name, placeholder, more) => h("input.mono", { name, placeholder, spellcheck: "false", autocomplete: "off", ...more });

// select takes its options as [value, text]. With choose it always shows what is chosen, and otherwise only at first.
export function select(attributes, options, chosen, choose) {
  const onchange = (event) => choose?.(event.target.value);
  const index = Math.max(0, options.findIndex(([value]) => value === chosen));
  const drawn = (element, isNew) => {
    // Setting it again would disturb a list that is open.
    if (isNew || (choose && element.selectedIndex !== index)) element.selectedIndex = index;
  };
  return h("select", { ...attributes, onchange, drawn }, options.map(([value, text]) => h("option", { key: value, value }, text)));
}

export function checkbox(attributes, checked, change, indeterminate = false) {
  const drawn = (element) => Object.assign(element, { checked, indeterminate });
  return h("input", { ...attributes, type: "checkbox", drawn, onclick: ({ target }) => change(target.checked) });
}

// sandboxOptions also has the chosen one, and those that have been removed but still have MicroVMs.
export function sandboxOptions(chosen) {
  const { sandboxes, totals } = app.state;
  return [...new Set([...sandboxes.map(({ arn }) => arn), ...Object.keys(totals.liveByImage), chosen])].filter(Boolean).map((arn) => [arn, nameOf(arn)]);
}

export const sandboxFilter = (chosen, choose) => select({ "aria-label": "Sandbox" }, [["", "All sandboxes"], ...sandboxOptions(chosen)], chosen, choose);

// searchBox returns what draws it. It calls search when the typing pauses.
export function searchBox(search) {
  let typing;
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => target.isConnected && search(target.value.trim()), typingPause);
  };
  return (attributes) => h("input.grow.mono", { ...attributes, type: "search", spellcheck: "false", oninput });
}

// durationField is a number and a unit. secondsOf reads it.
export function durationField(label, name, { value, unit = "60", placeholder, hint }) {
  return h("div.field", { role: "group", "aria-label": label },
    h("span", label),
    h("div.row",
      h("input.grow", { name, "aria-label": label, type: "number", step: "any", value, placeholder }),
      select({ name: `${name}Unit`, "aria-label": "Unit" }, units, unit)),
    hint && h("small", hint));
}

// secondsOf is null for a field that was left empty.
export const secondsOf = (values, name) => (values[name] === "" ? null : Math.min(values[name] * values[`${name}Unit`], Number.MAX_VALUE));

export const valuesOf = (form) => Object.fromEntries(new FormData(form));

// submitter runs a form's action once at a time, and keeps its error.
export function submitter(action) {
  const form = {
    busy: false,
    error: "",
    async submit(event) {
      event.preventDefault();
      if (form.busy) return;
      const values = valuesOf(event.target);
      form.busy = true;
      fail(form, null);
      app.draw();
      await action(values).catch((error) => fail(form, error));
      form.busy = false;
      app.draw();
    },
    button: (text, kind = "primary") => h("button", { class: kind, "aria-disabled": String(form.busy) }, text),
  };
  return form;
}
