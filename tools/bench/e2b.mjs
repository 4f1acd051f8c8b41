// Takes the measure that each line of stdin names, and prints its milliseconds.
import assert from 'node:assert/strict'
import { createInterface } from 'node:readline'
import { Sandbox } from '@e2b/code-interpreter'

const code = process.argv[2]
const measures = {
  command: ['base', async (sandbox) => assert.equal((await sandbox.commands.run('echo hello')).stdout, 'hello\n')],
  warm: ['code-interpreter-v1', async (sandbox) => assert.equal((await sandbox.runCode(code)).logs.stdout.join(''), '6\n')],
  cold: ['base', async (sandbox) => assert.equal((await sandbox.commands.run(`python3 -c '${code}'`)).stdout, '6\n')],
}

for await (const name of createInterface({ input: process.stdin })) {
  const [template, use] = measures[name]
  const began = performance.now()
  const sandbox = await Sandbox.create(template)
  await use(sandbox)
  const took = performance.now() - began
  await sandbox.kill()
  console.log(took)
}
