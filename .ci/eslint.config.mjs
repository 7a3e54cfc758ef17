// For the dashboard and tests/outside. ESLint comes from the packages of the load test's Restate peer.

import { createRequire } from "node:module";

const require = createRequire(new URL("../loadtest/peer/restate/", import.meta.url));

export default [
  require("@eslint/js").configs.recommended,
  { rules: { "no-unused-vars": ["error", { argsIgnorePattern: "^_" }] } },
  { files: ["api/dashboard/**"], languageOptions: { globals: require("globals").browser } },
  { files: ["tests/outside/**"], languageOptions: { globals: require("globals").node } },
];
