// What the suites share. See main_test.go for the variables.
import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import dns from 'node:dns'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { Sandbox } from 'e2b'

export const isNew = process.env.SDK === 'new'
export const isServe = process.env.SERVER === 'serve'
export const endpoint = process.env.ENDPOINT

// This stands in for a wildcard record.
const lookup = dns.lookup
dns.lookup = (_, ...rest) => lookup('127.0.0.1', ...rest)

// create returns a sandbox that is killed when the test ends.
export async function create(t, options = {}, template = 'base', kind = Sandbox) {
  const sandbox = await kind.create(template, options)
  t.after(() => sandbox.kill())
  return sandbox
}

export const stdout = async (sandbox, command, options) => (await sandbox.commands.run(command, options)).stdout.trim()

export const portURL = (sandbox, port) => `${isServe ? 'https' : 'http'}://${sandbox.getHost(port)}`

// eventually guards against a hang, and measures nothing.
export async function eventually(what, happened) {
  for (const deadline = Date.now() + 60_000; !(await happened()); await sleep(50)) {
    assert.ok(Date.now() < deadline, `gave up waiting until ${what}`)
  }
}

// sandpit runs a command in the project, and returns its stdout.
export async function sandpit(command, ...args) {
  const target = command === 'keys' ? [] : ['--endpoint', endpoint]
  return (await promisify(execFile)(process.env.SANDPIT, [command, ...target, ...args], { cwd: process.env.PROJECT })).stdout
}

// api makes a call of the control API that no SDK would.
export async function api(method, path, body, headers = {}) {
  const response = await fetch(endpoint + path, { method, body: JSON.stringify(body), headers: { 'X-API-Key': process.env.E2B_API_KEY, ...headers } })
  const text = await response.text()
  return { status: response.status, headers: response.headers, body: text && JSON.parse(text) }
}

export async function all(paginator) {
  const items = []
  while (paginator.hasNext) items.push(...(await paginator.nextItems()))
  return items
}

export const ids = (sandboxes) => sandboxes.map((sandbox) => sandbox.sandboxId)

// serveHTTP starts a server in the sandbox that answers with the headers that it got.
export async function serveHTTP(sandbox, port) {
  const script = `require("http").createServer((q, r) => r.end(JSON.stringify(q.headers))).listen(${port}, "127.0.0.1", () => console.log("up"))`
  await new Promise((onStdout) => sandbox.commands.run(`node -e '${script}'`, { background: true, timeoutMs: 0, onStdout }))
}
