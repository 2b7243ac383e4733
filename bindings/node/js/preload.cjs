// `fims run` names this file in NODE_OPTIONS. It gives the addon beside it to a program that asks for
// the original's or for the installed one, whether or not there is a file at that path.
"use strict";

const { existsSync } = require("fs");
const Module = require("module");
const { dirname, join, resolve } = require("path");

const REPLACED = /^\/usr\/(local\/lib|lib\/fims-uring)\/fims(\.node)?$/;

const installed = join(__dirname, "fims.node");
const addon = existsSync(installed) ? installed : join(__dirname, "libfims_node.so");
// Node tries each enumerable extension when it looks for a module.
if (addon !== installed)
  Object.defineProperty(Module._extensions, ".so", {
    value: Module._extensions[".node"],
    configurable: true,
    writable: true,
  });

const resolveFilename = Module._resolveFilename;
Module._resolveFilename = function (request, parent, ...rest) {
  const isRelative = /^\.\.?\//.test(request) && parent && parent.filename;
  if (REPLACED.test(isRelative ? resolve(dirname(parent.filename), request) : request))
    return addon;
  // A package may reach the file through a link.
  const found = resolveFilename.call(this, request, parent, ...rest);
  return REPLACED.test(found) ? addon : found;
};
