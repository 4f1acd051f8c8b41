import assert from 'node:assert/strict'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { after, before, describe, test } from 'node:test'
import { create, eventually, isServe, portURL, serveHTTP, stdout } from './support.mjs'

const everything = '0.0.0.0/0'

describe('ports', { concurrency: 2 }, () => {
  const get = (sandbox, port, token) => fetch(portURL(sandbox, port), { headers: token ? { 'E2B-Traffic-Access-Token': token } : {} })

  test('a port is public only if the operator and the creator allow it', async (t) => {
    const [usual, closed] = await Promise.all([create(t), create(t, { network: { allowPublicTraffic: false, maskRequestHost: 'localhost:${PORT}' } })])
    await Promise.all([serveHTTP(usual, 3000), serveHTTP(closed, 3000)])
    assert.equal((await get(usual, 3000)).status, isServe ? 200 : 403)
    assert.equal((await usual.getInfo()).network.allowPublicTraffic, isServe)
    assert.equal((await (await get(usual, 3000, usual.trafficAccessToken)).json()).host, usual.getHost(3000))
    for (const token of [undefined, usual.trafficAccessToken, closed.envdAccessToken]) assert.equal((await get(closed, 3000, token)).status, 403)
    const headers = await (await get(closed, 3000, closed.trafficAccessToken)).json()
    assert.deepEqual([headers.host, headers['e2b-traffic-access-token']], ['localhost:3000', undefined])

    assert.deepEqual([(await get(usual, 49999)).status, (await get(usual, 49983)).status], [403, 401])
    const refused = await (await get(usual, 3001, usual.trafficAccessToken)).json()
    assert.deepEqual([refused.code, refused.sandboxId], [502, usual.sandboxId])
    assert.match(refused.message, /port is not open/)
    await usual.pause()
    assert.match((await (await get(usual, 3000, usual.trafficAccessToken)).json()).message, /was not found/)
  })

  test('a request resumes a sandbox only with its token', async (t) => {
    const sandbox = await create(t, { lifecycle: { onTimeout: 'pause', autoResume: true }, network: { allowPublicTraffic: false } })
    await serveHTTP(sandbox, 3000)
    await sandbox.pause()
    assert.deepEqual([(await get(sandbox, 3000)).status, (await sandbox.getInfo()).state], [403, 'paused'])
    assert.equal((await get(sandbox, 3000, sandbox.trafficAccessToken)).status, 200)
  })
})

describe('egress', { concurrency: 2 }, () => {
  const [a, b] = ['203.0.113.10', '203.0.113.20']
  const server = createServer((request, response) => (request.url === '/hold' ? response.write('held\n') : response.end()))
  before(() => once(server.listen(0), 'listening'))
  after(() => server.close().closeAllConnections())
  const reached = async (sandbox) =>
    (await stdout(sandbox, `for ip in ${a} ${b}; do curl -s -m 30 http://$ip:${server.address().port} && echo $ip; done; true`)).split('\n').filter(Boolean)

  for (const [options, expected] of [
    [{}, [a, b]],
    [{ allowInternetAccess: false }, []],
    [{ network: { allowOut: [a] } }, [a, b]],
    [{ network: { denyOut: [a] } }, [b]],
    [{ network: { denyOut: ['203.0.113.0/24'], allowOut: [a] } }, [a]],
    [{ network: { denyOut: [everything], allowOut: [b] } }, [b]],
  ]) {
    test(JSON.stringify(options), async (t) => assert.deepEqual(await reached(await create(t, options)), expected))
  }

  test('new rules cut open connections, and last through a pause and a fork', async (t) => {
    const sandbox = await create(t)
    let held = ''
    const curl = await sandbox.commands.run(`curl -sN http://${a}:${server.address().port}/hold`, { background: true, onStdout: (text) => (held += text) })
    await eventually('it is connected', () => held)
    await sandbox.updateNetwork({ denyOut: [a] })
    await assert.rejects(curl.wait(), { exitCode: 56 })
    assert.deepEqual([await reached(sandbox), (await sandbox.getInfo()).network.denyOut], [[b], [a]])

    await sandbox.pause()
    await assert.rejects(sandbox.updateNetwork({}), /suspended/)
    await sandbox.connect()
    const [child] = await sandbox.fork({ timeoutMs: 120_000 })
    t.after(() => child.kill())
    assert.deepEqual([await reached(sandbox), await reached(child)], [[b], [b]])
    await sandbox.updateNetwork({ allowInternetAccess: false })
    await child.updateNetwork({})
    assert.deepEqual([await reached(sandbox), await reached(child)], [[], [a, b]])
    await assert.rejects(sandbox.updateNetwork({ denyOut: [everything], allowOut: ['10.0.0.0/8'] }), /only narrow/)
  })
})
