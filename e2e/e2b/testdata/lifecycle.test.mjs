import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { describe, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { Sandbox } from 'e2b'
import { all, api, create, eventually, ids, sandpit, stdout } from './support.mjs'

const secondsLeft = async (sandbox) => ((await sandbox.getInfo()).endAt - Date.now()) / 1000
const isPaused = async (sandbox) => (await sandbox.getInfo()).state === 'paused'

async function assertLeft(sandbox, seconds) {
  const left = await secondsLeft(sandbox)
  assert.ok(left <= seconds && left > seconds - 60, `${left} s are left, and not ${seconds}`)
}

describe('lifecycle', { concurrency: 3 }, () => {
  test('a sandbox is described, and is gone once it is killed', async (t) => {
    const metadata = { user: 'ada', 'a b': 'c&d=%20+\n' }
    const sandbox = await Sandbox.create({ metadata, envs: { GREETING: 'hello' } })
    const info = await sandbox.getInfo()
    assert.deepEqual(
      [info.name, info.state, info.metadata, info.lifecycle, info.cpuCount, info.memoryMB],
      ['base', 'running', metadata, { onTimeout: 'kill', autoResume: false }, 4, 8192],
    )
    await assertLeft(sandbox, 300)
    assert.equal(await stdout(sandbox, 'echo $GREETING $E2B_SANDBOX $E2B_SANDBOX_ID $E2B_TEMPLATE_ID'), `hello true ${sandbox.sandboxId} ${info.templateId}`)
    assert.equal(await (await create(t, {}, info.templateId)).isRunning(), true)

    const waiting = (await sandbox.commands.run('sleep 100', { background: true })).wait()
    waiting.catch(() => {})
    assert.equal(await Sandbox.kill(sandbox.sandboxId), true)
    await assert.rejects(waiting, /was not found/)
    assert.equal(await sandbox.isRunning(), false)
    assert.equal(await Sandbox.kill(sandbox.sandboxId), false)
    await assert.rejects(sandbox.getInfo(), /not found/)
    await assert.rejects(Sandbox.connect(sandbox.sandboxId), /not found/)
    await assert.rejects(sandbox.commands.run('true'), /was not found|not running/)
    await assert.rejects(Sandbox.create('no-such-template'), /no-such-template.*not found/)
  })

  test('it is the same MicroVM to the commands', async (t) => {
    const run = randomUUID()
    const sandbox = await create(t, { metadata: { run } })
    await sandbox.files.write('note', 'from the SDK')
    assert.match(await sandpit('ps', '--label', `run=${run}`), new RegExp(sandbox.sandboxId))
    assert.equal(await sandpit('exec', sandbox.sandboxId, '--', 'cat', 'note'), 'from the SDK')
    await sandpit('suspend', sandbox.sandboxId)
    assert.ok(await isPaused(sandbox))

    const id = (await sandpit('run', '--sandbox', 'base', '--label', `made=${run}`)).match(/microvm-[\w-]+/)[0]
    const other = await Sandbox.connect(id)
    assert.deepEqual([await stdout(other, 'whoami'), (await other.getInfo()).metadata], ['user', { made: run }])
    await other.kill()
  })

  test('lists have filters and pages', async (t) => {
    const run = `${randomUUID()} &=%+é`
    const made = []
    for (const n of ['0', '1', '2']) made.push(await create(t, { metadata: { 'the run': run, n } }))
    await made[1].pause()
    const list = async (query, options) => ids(await all(Sandbox.list({ query: { metadata: { 'the run': run }, ...query }, ...options })))
    const [first, second, third] = ids(made)
    assert.deepEqual(await list(), [third, second, first])
    assert.deepEqual(await list({}, { limit: 1 }), [third, second, first])
    assert.deepEqual(await list({ state: ['paused'] }), [second])
    assert.deepEqual(await list({ state: ['running'] }), [third, first])
    assert.deepEqual(await list({ metadata: { 'the run': run, n: '2' } }), [third])
    assert.deepEqual(await list({ metadata: { 'the run': 'another' } }), [])
    await made[0].kill()
    assert.deepEqual(await list(), [third, second])
  })

  test('the timeout moves both ways, and a connect only extends it', async (t) => {
    const sandbox = await create(t, { timeoutMs: 1000_000 })
    await Sandbox.connect(sandbox.sandboxId, { timeoutMs: 100_000 })
    await assertLeft(sandbox, 1000)
    await Sandbox.connect(sandbox.sandboxId, { timeoutMs: 2000_000 })
    await assertLeft(sandbox, 2000)
    await assert.rejects(sandbox.setTimeout(1000 * 3600_000), /timeout must be from 1 to 28800/)
    await sandbox.setTimeout(1000)
    await eventually('it ends', async () => !(await sandbox.isRunning()))
    await assert.rejects(sandbox.getInfo(), /not found/)
  })

  test('a pause keeps memory and processes, and has no deadline', async (t) => {
    const sandbox = await create(t)
    const cat = await sandbox.commands.run('cat >heard', { background: true, stdin: true, timeoutMs: 0 })
    assert.equal(await sandbox.pause(), true)
    await assert.rejects(cat.wait(), /paused/)
    assert.equal(await sandbox.pause(), false)
    assert.equal(await sandbox.isRunning(), false)
    await sandbox.setTimeout(1000)
    await sleep(1500)
    assert.ok(await isPaused(sandbox))

    await sandbox.connect({ timeoutMs: 120_000 })
    await assertLeft(sandbox, 120)
    const again = await sandbox.commands.connect(cat.pid) // with the tokens from before the pause
    await sandbox.commands.sendStdin(cat.pid, 'still here')
    await sandbox.commands.closeStdin(cat.pid)
    await again.wait()
    assert.equal(await sandbox.files.read('heard'), 'still here')
  })

  test('it pauses at its deadline, and traffic resumes it if asked', async (t) => {
    const [manual, automatic] = await Promise.all([false, true].map((autoResume) => create(t, { timeoutMs: 1000, lifecycle: { onTimeout: 'pause', autoResume } })))
    await eventually('both pause', async () => (await isPaused(manual)) && (await isPaused(automatic)))
    await assert.rejects(manual.commands.run('true'), /paused|not running/)
    assert.equal(await stdout(automatic, 'echo awake'), 'awake')
    await assertLeft(automatic, 300)
    assert.deepEqual((await automatic.getInfo()).lifecycle, { onTimeout: 'pause', autoResume: true })
  })

  test('forks have the memory and files of their parent, and their own ids and timeouts', async (t) => {
    const parent = await create(t, { envs: { KEPT: 'yes' }, metadata: { 'a b': 'c' } })
    await parent.files.write('before', 'parent')
    const { pid } = await parent.commands.run('sleep 1000', { background: true, timeoutMs: 0 })
    const children = await parent.fork({ count: 2, timeoutMs: 120_000 })
    t.after(() => Promise.all(children.map((child) => child.kill())))
    assert.equal(new Set(ids([parent, ...children])).size, 3)
    for (const child of children) {
      assert.equal(await stdout(child, 'echo $KEPT $E2B_SANDBOX_ID $(cat before); echo child >before'), `yes ${child.sandboxId} parent`)
      assert.deepEqual((await child.commands.list()).map((process) => process.pid), [pid])
      assert.deepEqual((await child.getInfo()).metadata, { 'a b': 'c' })
      await assertLeft(child, 120)
    }
    assert.equal(await parent.files.read('before'), 'parent')
    await parent.pause()
    await assert.rejects(parent.fork(), /paused/)
  })

  test('a snapshot outlives its sandbox, and is a template', async (t) => {
    const name = `kept-${randomUUID()}`
    const sandbox = await create(t, { envs: { SECRET: 'of the first' } })
    await sandbox.files.write('state', 'one')
    const unnamed = await sandbox.createSnapshot()
    await sandbox.createSnapshot({ name })
    await sandbox.files.write('state', 'two')
    const named = await sandbox.createSnapshot({ name })
    const listed = await all(Sandbox.listSnapshots({ sandboxId: sandbox.sandboxId, limit: 1 }))
    assert.deepEqual(listed.map((snapshot) => snapshot.snapshotId), [named.snapshotId, unnamed.snapshotId])
    await sandbox.kill()

    for (const [template, state] of [[unnamed.snapshotId, 'one'], [name, 'two'], [`${name}:1`, 'one']]) {
      const restored = await create(t, {}, template)
      assert.equal(await stdout(restored, 'cat state; echo $SECRET'), state)
      await restored.kill()
    }
    assert.deepEqual(await Promise.all([unnamed, named].map((snapshot) => Sandbox.deleteSnapshot(snapshot.snapshotId))), [true, true])
    assert.equal(await Sandbox.deleteSnapshot(named.snapshotId), false)
    await assert.rejects(Sandbox.create(name), /not found/)
    await assert.rejects(Sandbox.deleteSnapshot('base'), /serverless.yml/)
  })

  test('metrics follow what it uses', async (t) => {
    const sandbox = await create(t)
    const [before] = await sandbox.getMetrics()
    const work = `python3 -c 'import time; held = b"x" * (200 << 20); open("big", "wb").write(held[:50 << 20]); print("held", flush=True)\nwhile True: pass'`
    await new Promise((onStdout) => sandbox.commands.run(work, { background: true, onStdout }))
    let after
    await eventually('it shows', async () => {
      after = (await sandbox.getMetrics()).at(-1)
      return after.cpuUsedPct > 0 && after.memUsed > before.memUsed + (150 << 20) && after.diskUsed > before.diskUsed + (40 << 20)
    })
    assert.deepEqual([after.cpuCount, after.memTotal, after.diskTotal], [4, 8 * 2 ** 30, 8 * 2 ** 30])
    assert.deepEqual(await sandbox.getMetrics({ start: new Date(Date.now() + 3600_000) }), [])
  })

  test('a repeated create makes one sandbox', async (t) => {
    const repeat = (body) => api('POST', '/v2/sandboxes', { templateID: 'base', ...body }, { 'Idempotency-Key': `${process.pid}` })
    const [first, second] = await Promise.all([repeat(), repeat()])
    t.after(() => Sandbox.kill(first.body.sandboxID))
    assert.deepEqual([first.status, second.status, second.body], [201, 201, first.body])
    assert.equal((await repeat({ envVars: { A: 'b' } })).status, 409)
  })
})
