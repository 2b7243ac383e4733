import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

export default defineConfig(
  { ignores: ["**/generated", "**/build", "**/dist", "**/assets"] },
  js.configs.recommended,
  typescript.configs.recommended,
  {
    files: ["**/src/**/*.ts"],
    extends: [typescript.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      "@typescript-eslint/no-confusing-void-expression": "off",
      // A FlatBuffers enum is open: a later peer may send any number.
      "@typescript-eslint/no-unsafe-enum-assignment": "off",
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
    },
  },
  {
    // The sites' Node programs load modules with `require`.
    files: ["bindings/node/**"],
    languageOptions: {
      sourceType: "commonjs",
      globals: Object.fromEntries(
        ["__dirname", "__filename", "Buffer", "console", "process", "setTimeout"].map((name) => [
          name,
          "readonly",
        ]),
      ),
    },
    rules: {
      "@typescript-eslint/no-require-imports": "off",
      // The value of classes.js is its function.
      "@typescript-eslint/no-unused-expressions": "off",
    },
  },
);
