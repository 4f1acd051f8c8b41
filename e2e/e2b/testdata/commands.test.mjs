import assert from 'node:assert/strict'
import { after, before, describe, test } from 'node:test'
import { Sandbox, TimeoutError } from 'e2b'
import { eventually, isNew, stdout } from './support.mjs'

describe('commands', { concurrency: 3 }, () => {
  let sandbox
  before(async () => (sandbox = await Sandbox.create({ envs: { LEVEL: 'sandbox', ONLY: 'sandbox' } })))
  after(() => sandbox.kill())
  const start = (command, options) => sandbox.commands.run(command, { background: true, ...options })
  const isListed = async (pid) => (await sandbox.commands.list()).some((process) => process.pid === pid)

  test('output and exit codes', async () => {
    const chunks = []
    await assert.rejects(sandbox.commands.run('echo "é ✓"; echo oops >&2; exit 3', { onStdout: (text) => chunks.push(text) }), (error) => {
      assert.deepEqual([error.exitCode, error.message, error.stdout, error.stderr, chunks], [3, 'exit status 3', 'é ✓\n', 'oops\n', ['é ✓\n']])
      return true
    })
    assert.equal((await stdout(sandbox, 'seq 500000')).split('\n').length, 500000)
    assert.equal(await stdout(sandbox, '(sleep 0.5; echo late) & echo early'), 'early\nlate')
    await assert.rejects(sandbox.commands.run('kill -TERM $$'), { exitCode: -1, message: 'signal: terminated' })
  })

  test('users, directories and variables', async () => {
    const show = 'echo $(whoami) $USER $LOGNAME $HOME $PWD $LEVEL $ONLY'
    assert.equal(await stdout(sandbox, show), 'user user user /home/user /home/user sandbox sandbox')
    assert.equal(await stdout(sandbox, show, { user: 'root', cwd: '~', envs: { LEVEL: 'command' } }), 'root root root /root /root command sandbox')
    assert.equal(await stdout(sandbox, 'pwd', { cwd: '..' }), '/home')
    assert.equal(await stdout(sandbox, 'sudo whoami; git --version >/dev/null && python -V >/dev/null && node -v >/dev/null && echo ok'), 'root\nok')
    await assert.rejects(sandbox.commands.run('true', { cwd: '/nowhere' }), { name: 'InvalidArgumentError', message: /\/nowhere/ })
    await assert.rejects(sandbox.commands.run('true', { user: 'nobody-here' }), { name: 'AuthenticationError', message: /nobody-here/ })
  })

  test('a process is listed and killed by its real pid, and alone', async () => {
    const command = 'sleep 1000 & echo $$ $! >pids; wait'
    const handle = await start(command, { envs: { A: 'b' }, cwd: '/tmp' })
    await eventually('it has started', () => sandbox.files.exists('/tmp/pids'))
    const [pid, child] = (await stdout(sandbox, 'sleep 0.1; cat /tmp/pids')).split(' ').map(Number)
    const listed = (await sandbox.commands.list()).find((process) => process.pid === pid)
    assert.deepEqual(listed, { pid: handle.pid, cmd: '/bin/bash', args: ['-l', '-c', command], envs: { A: 'b' }, cwd: '/tmp' })
    assert.equal(await sandbox.commands.kill(pid), true)
    await assert.rejects(handle.wait(), { exitCode: -1, message: 'signal: killed' })
    assert.deepEqual([await isListed(pid), await sandbox.commands.kill(pid)], [false, false])
    await sandbox.commands.run(`kill ${child}`)
    await assert.rejects(sandbox.commands.connect(999999), { name: 'NotFoundError' })
  })

  test('a disconnect does not kill, and a connect does not replay', async () => {
    let handle
    await new Promise((onStdout) => (handle = start('echo before; read line; echo "$line"', { stdin: true, onStdout })))
    const { pid } = (handle = await handle)
    await handle.disconnect()
    const readers = [await sandbox.commands.connect(pid), await sandbox.commands.connect(pid)]
    await sandbox.commands.sendStdin(pid, 'after\n')
    for (const reader of readers) assert.equal((await reader.wait()).stdout, 'after\n')
    assert.equal((await (await sandbox.commands.connect(pid)).wait()).exitCode, 0)
    await assert.rejects(sandbox.commands.sendStdin(pid, 'late'), { name: 'NotFoundError' })
  })

  test('the timeout kills, attached or not', async () => {
    await assert.rejects(sandbox.commands.run('sleep 1000', { timeoutMs: 500 }), TimeoutError)
    const handle = await start('sleep 1000', { timeoutMs: 3000 })
    await handle.disconnect()
    await eventually('it is killed', async () => !(await isListed(handle.pid)))
  })

  // Python's synchronous SDK reads nothing of a background command until it is waited for.
  test('a command whose output is not being read still ends when it is killed', async () => {
    const message = Buffer.from(JSON.stringify({ process: { cmd: 'yes' }, tag: 'unread' }))
    const body = Buffer.concat([Buffer.from([0, 0, 0, 0, message.length]), message])
    const headers = { 'Content-Type': 'application/connect+json', 'Connect-Timeout-Ms': '200000.0', 'E2b-Sandbox-Id': sandbox.sandboxId, 'X-Access-Token': sandbox.envdAccessToken }
    const unread = await fetch(`${process.env.ENDPOINT}/process.Process/Start`, { method: 'POST', headers, body })
    const { pid } = (await sandbox.commands.list()).find(({ tag }) => tag === 'unread')
    await sandbox.commands.run('sleep 2') // in which it fills every buffer
    await sandbox.commands.kill(pid)
    await eventually('it has ended', async () => !(await isListed(pid)))
    await unread.body.cancel()
  })

  test('stdin is closed unless it is asked for', async () => {
    assert.equal(await stdout(sandbox, 'cat; echo done'), 'done')
    const handle = await start('wc -c', { stdin: true })
    await sandbox.commands.sendStdin(handle.pid, 'x'.repeat(1 << 20))
    await sandbox.commands.closeStdin(handle.pid)
    assert.equal((await handle.wait()).stdout.trim(), `${1 << 20}`)
  })

  test('input as a stream', { skip: !isNew }, async () => {
    const handle = await start('head -2', { stdin: true })
    const input = sandbox.commands.streamInput(handle.pid)
    await input.send('one\n')
    await input.send('two\n')
    await input.close()
    assert.equal((await handle.wait()).stdout, 'one\ntwo\n')
    await assert.rejects(sandbox.commands.streamInput(999999).close(), { name: 'NotFoundError' })
  })

  test('a terminal has a size, and can be joined again', async () => {
    let screen = ''
    const onData = (data) => (screen += Buffer.from(data))
    const terminal = await sandbox.pty.create({ cols: 80, rows: 24, envs: { NAME: 'pty' }, onData })
    const type = (text) => sandbox.pty.sendInput(terminal.pid, Buffer.from(text))
    await type('echo $NAME $(stty size)\n')
    await eventually('it answers', () => screen.includes('pty 24 80'))
    await terminal.disconnect()
    const again = await sandbox.pty.connect(terminal.pid, { onData })
    await sandbox.pty.resize(terminal.pid, { cols: 100, rows: 30 })
    await type('stty size; exit 0\n')
    assert.equal((await again.wait()).exitCode, 0)
    assert.match(screen, /30 100/)
    const other = await sandbox.pty.create({ cols: 80, rows: 24, onData })
    assert.deepEqual([await sandbox.pty.kill(other.pid), await sandbox.pty.kill(other.pid)], [true, false])
  })
})
