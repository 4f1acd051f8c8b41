// With no argument this leaves two sandboxes, and prints what finds them. Given that, it checks that they are as they were.
import assert from 'node:assert/strict'
import { Sandbox } from 'e2b'
import { stdout } from './support.mjs'

const metadata = { 'a b': 'c' }
if (process.argv.length < 3) {
  const [running, paused] = await Promise.all([Sandbox.create({ metadata, envs: { KEPT: 'yes' } }), Sandbox.create()])
  await running.updateNetwork({ denyOut: ['203.0.113.10'] })
  const sleep = await running.commands.run('sleep 1000', { background: true, timeoutMs: 0 })
  await sleep.disconnect()
  await paused.pause()
  await paused.setTimeout(1000)
  console.log(JSON.stringify({ running: running.sandboxId, paused: paused.sandboxId, pid: sleep.pid, url: await running.downloadUrl('/etc/hostname') }))
} else {
  const before = JSON.parse(process.argv[2])
  assert.equal((await fetch(before.url)).status, 200)
  const running = await Sandbox.connect(before.running)
  const info = await running.getInfo()
  assert.deepEqual([info.metadata, info.network.denyOut], [metadata, ['203.0.113.10']])
  assert.deepEqual((await running.commands.list()).map(({ pid, args }) => [pid, args.at(-1)]), [[before.pid, 'sleep 1000']])
  assert.equal(await stdout(running, 'echo $KEPT'), 'yes')
  assert.equal(await stdout(await Sandbox.connect(before.paused), 'echo resumed'), 'resumed')
  console.log('all is as it was')
}
