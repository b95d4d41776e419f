// Writes config entries as TOML. A key whose value is null or undefined is left out.

/** @param {unknown} value @returns {string} */
function tomlValue(value) {
  // A JSON string is a TOML string, but for DEL. The config would read `${` as a variable.
  if (typeof value === "string")
    return JSON.stringify(value)
      .replaceAll("\x7f", "\\u007f")
      .replaceAll("${", () => "$${");
  if (typeof value !== "object" || value === null) return String(value);
  if (Array.isArray(value)) return `[${value.map(tomlValue).join(", ")}]`;
  return `{ ${tomlPairs(value).join(", ")} }`;
}

/** @param {object} entry */
export function tomlPairs(entry) {
  const given = Object.entries(entry).filter(([, value]) => value !== null && value !== undefined);
  return given.map(([key, value]) => `${/^[\w-]+$/.test(key) ? key : tomlValue(key)} = ${tomlValue(value)}`);
}

/** @param {string} section Such as `rule`. @param {object} entry */
export const tomlEntry = (section, entry) => [`[[${section}]]`, ...tomlPairs(entry)].join("\n");
