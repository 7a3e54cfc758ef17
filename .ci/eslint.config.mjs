// For the dashboard, which has no packages of its own, so ESLint comes from those of the load test's Restate peer.

import { createRequire } from "node:module";

const require = createRequire(new URL("../loadtest/peer/restate/", import.meta.url));

export default [
  require("@eslint/js").configs.recommended,
  {
    languageOptions: { globals: require("globals").browser },
    rules: { "no-unused-vars": ["error", { argsIgnorePattern: "^_" }] },
  },
];
