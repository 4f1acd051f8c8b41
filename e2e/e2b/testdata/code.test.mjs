import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { Sandbox } from '@e2b/code-interpreter'
import { create } from './support.mjs'

describe('runCode', { concurrency: 2 }, () => {
  const interpreter = (t, options) => create(t, options, 'code-interpreter-v1', Sandbox)

  test('cells share state, and give output, results and errors', async (t) => {
    const sandbox = await Sandbox.create({ envs: { LEVEL: 'sandbox' } })
    t.after(() => sandbox.kill())
    const first = await sandbox.runCode('import os, sys\nx = 20\nprint("out")\nprint("err", file=sys.stderr)\nos.environ["LEVEL"]')
    assert.deepEqual([first.text, first.logs.stdout.join(''), first.logs.stderr.join(''), first.executionCount], ['sandbox', 'out\n', 'err\n', 1])
    assert.equal((await sandbox.runCode('os.environ["LEVEL"]', { envs: { LEVEL: 'cell' } })).text, 'cell')
    assert.equal((await sandbox.runCode('f"{x + 1} {os.environ[\'LEVEL\']}"')).text, '21 sandbox')
    const { error } = await sandbox.runCode('1 / 0')
    assert.deepEqual([error.name, error.value], ['ZeroDivisionError', 'division by zero'])

    await sandbox.files.write('table.csv', 'a,b\n1,2\n3,4\n')
    const table = await sandbox.runCode('import pandas as pd\ntable = pd.read_csv("table.csv")\ntable')
    assert.deepEqual(table.results[0].data, { a: [1, 3], b: [2, 4] })
    assert.match(table.results[0].html, /<table/)
    const { results } = await sandbox.runCode('table.plot();')
    assert.equal(Buffer.from(results[0].png, 'base64').toString('latin1', 1, 4), 'PNG')
  })

  test('contexts are apart, and can be restarted and removed', async (t) => {
    const sandbox = await interpreter(t)
    const context = await sandbox.createCodeContext({ cwd: '/tmp' })
    assert.equal((await sandbox.runCode('import os\nx = 1\nos.getcwd()', { context })).text, '/tmp')
    assert.equal((await sandbox.runCode('x')).error.name, 'NameError')
    await sandbox.restartCodeContext(context)
    assert.equal((await sandbox.runCode('x', { context })).error.name, 'NameError')
    const isListed = async () => (await sandbox.listCodeContexts()).some(({ id }) => id === context.id)
    assert.ok(await isListed())
    await sandbox.removeCodeContext(context)
    assert.ok(!(await isListed()))
    assert.equal((await sandbox.runCode('echo $E2B_SANDBOX_ID', { language: 'bash' })).logs.stdout.join('').trim(), sandbox.sandboxId)
  })

  test('a timeout interrupts the cell, and state lasts through that, a pause and a fork', async (t) => {
    const sandbox = await interpreter(t)
    await sandbox.runCode('kept = 7')
    await assert.rejects(sandbox.runCode('import time\ntime.sleep(1000)', { timeoutMs: 1000 }), /timed out/i)
    assert.equal((await sandbox.runCode('kept')).text, '7')
    await sandbox.pause()
    await sandbox.connect()
    const [child] = await sandbox.fork({ timeoutMs: 120_000 })
    t.after(() => child.kill())
    assert.equal((await child.runCode('kept += 1\nkept')).text, '8')
    assert.equal((await sandbox.runCode('kept')).text, '7')
  })

  test('a template with no interpreter says so', async (t) => {
    await assert.rejects((await create(t, {}, 'base', Sandbox)).runCode('1'), /code-interpreter-v1/)
  })
})
