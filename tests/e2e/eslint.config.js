import js from "@eslint/js";
import globals from "globals";

// Run from the repository's root, so that it reaches the JavaScript in src.
export default [
  { ignores: ["**/.tools/"] },
  js.configs.recommended,
  { files: ["tests/**", "benches/**"], languageOptions: { globals: { ...globals.node, document: "readonly" } } },
  { files: ["packaging/**"], languageOptions: { globals: globals.node } },
  { files: ["src/web/**"], languageOptions: { globals: globals.browser } },
  { files: ["src/proxy/sandbox/**"], languageOptions: { sourceType: "script" } },
];
