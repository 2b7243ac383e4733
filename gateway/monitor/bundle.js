// Writes the scripts in assets/. They are committed, so that the gateway builds without Node.js.

import { build } from "esbuild";

const options = { bundle: true, format: "esm", target: "es2022" };
const written = "// Written by scripts/generate.";

// The one piece that is not this project's stays in a file of its own, under its own notice.
await build({
  ...options,
  stdin: { contents: 'export { Builder, SIZE_PREFIX_LENGTH } from "flatbuffers"', resolveDir: "." },
  outfile: "assets/flatbuffers.js",
  minify: true,
  banner: {
    js: `${written} A minified part of the npm package flatbuffers.
// Copyright Google Inc. Licensed under the Apache License, Version 2.0:
// https://www.apache.org/licenses/LICENSE-2.0`,
  },
});

const ownFile = { path: "./flatbuffers.js", external: true };
await build({
  ...options,
  entryPoints: ["src/page.ts", "src/worker.ts"],
  outdir: "assets",
  splitting: true,
  chunkNames: "common",
  plugins: [
    {
      name: "flatbuffers",
      setup: (it) => it.onResolve({ filter: /^flatbuffers$/ }, () => ownFile),
    },
  ],
  banner: { js: written },
});
