// Writes the scripts in assets/. They are committed, so that the gateway builds without Node.js.

import { build } from "esbuild";

const options = {
  bundle: true,
  format: "esm",
  target: "es2022",
  banner: { js: "// Written by scripts/generate." },
};

// What is committed holds only this project's code, so our builder stands in for the package.
await build({ ...options, entryPoints: ["src/builder.ts"], outfile: "assets/flatbuffers.js" });

const standIn = { path: "./flatbuffers.js", external: true };
await build({
  ...options,
  entryPoints: ["src/page.ts", "src/worker.ts"],
  outdir: "assets",
  splitting: true,
  chunkNames: "common",
  plugins: [
    {
      name: "flatbuffers",
      setup: (it) => it.onResolve({ filter: /^flatbuffers$/ }, () => standIn),
    },
  ],
});
