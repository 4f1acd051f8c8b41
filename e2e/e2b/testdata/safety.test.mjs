import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { describe, test } from 'node:test'
import { Sandbox, Volume } from 'e2b'
import { all, api, create, ids, isServe, sandpit, stdout } from './support.mjs'

describe('safety', { concurrency: 2 }, () => {
  test('a wrong key, and what is not supported, are refused by name', async (t) => {
    await assert.rejects(Sandbox.create({ apiKey: 'e2b_' + '0'.repeat(40) }), { name: 'AuthenticationError' })
    await assert.rejects(Volume.create('data'), /volumes/)
    await assert.rejects(Sandbox.create('base', { mcp: { github: {} } }), /mcp/)
    await assert.rejects((await create(t)).pause({ keepMemory: false }), /memory: false/)
    const unknown = await api('GET', '/teams')
    assert.deepEqual([unknown.status, unknown.body.code], [501, 501])
    assert.match(unknown.body.message, /GET \/teams/)
  })

  test("a tenant's key has its limits, and its tokens end with it", { skip: !isServe }, async (t) => {
    const name = `tenant-${randomUUID()}`
    const apiKey = JSON.parse(await sandpit('keys', 'create', name, '--max-microvms', '1', '--json')).e2bApiKey
    const others = await create(t)
    const own = await Sandbox.create({ apiKey })
    t.after(() => Sandbox.kill(own.sandboxId))
    await assert.rejects(Sandbox.create({ apiKey }), /quota of MicroVMs is 1/)
    assert.deepEqual(ids(await all(Sandbox.list({ apiKey }))), [own.sandboxId])
    await assert.rejects(Sandbox.connect(others.sandboxId, { apiKey }), /not found/)
    assert.equal(await Sandbox.kill(others.sandboxId, { apiKey }), false)

    const [theirs, ours] = [await others.createSnapshot(), await own.createSnapshot({ name: 'mine' })]
    assert.deepEqual(await all(Sandbox.listSnapshots({ apiKey })), [ours])
    await assert.rejects(Sandbox.create(theirs.snapshotId, { apiKey }), /not found/)
    assert.deepEqual([await Sandbox.deleteSnapshot(theirs.snapshotId, { apiKey }), await Sandbox.deleteSnapshot('mine', { apiKey })], [false, true])

    const url = await own.downloadUrl('/etc/hostname')
    assert.equal((await fetch(url)).status, 200)
    const running = await own.commands.run('sleep 1000', { background: true })
    await sandpit('keys', 'revoke', name)
    await assert.rejects(own.commands.run('true'), { name: 'AuthenticationError' })
    await assert.rejects(running.wait(), /revoked/)
    assert.equal((await fetch(url)).status, 401)
    assert.equal(await stdout(await Sandbox.connect(own.sandboxId), 'echo the operator can'), 'the operator can')
  })
})
