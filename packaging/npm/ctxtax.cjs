#!/usr/bin/env node
// Runs the binary from this platform's package, which npm installs as an optional dependency.

const { spawn } = require("node:child_process");

/** @param {string} reason */
function fail(reason) {
  console.error(`error: ${reason}`);
  return process.exit(2);
}

function findBinary() {
  const name = `ctxtax-${process.platform}-${process.arch}`;
  try {
    return require.resolve(`${name}/ctxtax${process.platform === "win32" ? ".exe" : ""}`);
  } catch {
    return fail(`the package ${name} is not installed; install ctxtax again without --omit=optional, or build it with cargo`);
  }
}

const child = spawn(findBinary(), process.argv.slice(2), { stdio: "inherit" });
/** A terminal sends Ctrl-C to both processes, and the child must not get it twice. */
const passOn = (/** @type {NodeJS.Signals} */ signal) => (signal === "SIGINT" && process.stdin.isTTY) || child.kill(signal);
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, passOn);

child.on("error", (error) => fail(`cannot run ${child.spawnfile}: ${error.message}. On Linux it needs glibc`));
child.on("exit", (status, signal) => {
  if (!signal) process.exit(status);
  process.removeAllListeners(signal);
  process.kill(process.pid, signal);
});
