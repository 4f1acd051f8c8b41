// Other projects' adapters for E2B, unchanged. They are installed beside the new SDK alone.
import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { Sandbox } from 'e2b'
import { all } from './support.mjs'

describe('adapters', { concurrency: 2 }, () => {
  test('an agent of OpenAI Agents works in a sandbox', async () => {
    const { run, setTracingDisabled } = await import('@openai/agents')
    const { Manifest, SandboxAgent, shell } = await import('@openai/agents/sandbox')
    const { ScriptedModel, assistantMessage, functionCall } = await import('@openai/agents/testing')
    const { E2BSandboxClient } = await import('@openai/agents-extensions/sandbox/e2b')
    setTracingDisabled(true)
    const metadata = { adapter: `openai-${process.pid}` }
    const client = new E2BSandboxClient({ metadata, pauseOnExit: true })
    const session = await client.create(new Manifest({ entries: { 'numbers.txt': { type: 'file', content: '20\n22\n' } } }))

    const model = new ScriptedModel([
      [functionCall('exec_command', { cmd: `python3 -c "print('sum', sum(map(int, open('numbers.txt'))))" | tee answer` }, { callId: '1' })],
      [assistantMessage('done')],
    ])
    const result = await run(new SandboxAgent({ name: 'adder', model, capabilities: [shell()] }), 'Add the numbers.', { sandbox: { session } })
    assert.equal(result.finalOutput, 'done')
    assert.match(JSON.stringify(model.lastCall.request.input), /sum 42/)

    assert.ok((await session.persistWorkspace()).length > 0)
    await session.close()
    const [listed] = await all(Sandbox.list({ query: { metadata } }))
    assert.equal(listed.state, 'paused')
    const resumed = await client.resume(session.state)
    assert.match(await resumed.execCommand({ cmd: 'cat answer', tty: true }), /sum 42/)
    assert.equal(await Sandbox.kill(listed.sandboxId), true)
  })

  test('ComputeSDK runs commands, and keeps files', async () => {
    const compute = (await import('@computesdk/e2b')).e2b({})
    const sandbox = await compute.sandbox.create({ envs: { WHO: 'world' } })
    await sandbox.filesystem.mkdir('/home/user/app')
    await sandbox.filesystem.writeFile('/home/user/app/hello.js', 'console.log("hello", process.env.WHO)')
    const found = await compute.sandbox.getById(sandbox.sandboxId)
    assert.equal((await found.runCommand('node hello.js', { cwd: '/home/user/app' })).stdout, 'hello world\n')
    assert.equal((await found.runCommand('exit 3')).exitCode, 3)
    assert.deepEqual((await found.filesystem.readdir('/home/user/app')).map((entry) => entry.name), ['hello.js'])
    await sandbox.destroy()
    assert.equal(await compute.sandbox.getById(sandbox.sandboxId), null)
  })
})
