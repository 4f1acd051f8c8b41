import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { after, describe, test } from 'node:test'
import { Sandbox as Interpreter } from '@e2b/code-interpreter'
import { Sandbox, Template, waitForFile } from 'e2b'
import { api, create, eventually, isNew, isServe, sandpit, stdout } from './support.mjs'

const image = 'public.ecr.aws/docker/library/node:24-bookworm-slim'
const unique = (name) => `${name}-${randomUUID().slice(0, 8)}`

// The files to copy. One is new each time, since the server remembers uploads.
const context = fs.mkdtempSync(path.join(os.tmpdir(), 'context-'))
after(() => fs.rmSync(context, { recursive: true }))
for (const name of ['src/a.js', 'src/deep/b.js', 'src/c.txt', 'tool.sh']) {
  fs.mkdirSync(path.dirname(path.join(context, name)), { recursive: true })
  fs.writeFileSync(path.join(context, name), name === 'tool.sh' ? `echo tool # ${randomUUID()}` : name)
}
fs.symlinkSync('a.js', path.join(context, 'src/link'))
fs.mkdirSync(path.join(context, 'venv/lib'), { recursive: true })
fs.writeFileSync(path.join(context, 'venv/lib/module'), 'module')
fs.symlinkSync('lib', path.join(context, 'venv/lib64'))
const template = () => Template({ fileContextPath: context })

// build returns the log. The template is removed when the test ends, if no sandbox uses it then.
async function build(t, definition, name, options) {
  const log = []
  t.after(() => api('DELETE', `/templates/${name}`))
  await Template.build(definition, name, { ...options, onBuildLogs: (entry) => log.push(entry.message) })
  return log.join('\n')
}

describe('templates', () => {
  test('each kind of step, and a start command', async (t) => {
    const name = unique('steps')
    const definition = template()
      .fromImage(image)
      .setEnvs({ PATH: '$PATH:/opt/bin', TEXT: 'two\nlines "$(id)"' })
      .copy('tool.sh', '/opt/bin/tool', { user: 'root', mode: 0o755 })
      .runCmd('tool >/opt/ran; id -un >>/opt/ran', { user: 'root' })
      .setUser('guest')
      .copy('venv', '~/venv')
      .runCmd('echo $(id -un) $PWD $(readlink venv/lib64) $(cat venv/lib64/module) >seen')
      .setUser('user')
      .setWorkdir('app')
      .copy('src', 'all')
      .copy('src/**/*.js', 'some/')
      .runCmd('[[ -O . ]] && echo "built by $(id -un)"')
      .setStartCmd('echo $$ >pid; echo starting; sleep 0.3; touch ready; until [ -f go ]; do sleep 0.1; done; seq 99999 && touch printed; exit 1', waitForFile('ready'))
    assert.equal(await Template.exists(name), false)
    const log = await build(t, definition, name, { cpuCount: 1, memoryMB: 512 })
    assert.equal(log.match(/^#\d+ built by user$|^starting$|^Uploaded 'tool.sh'$/gm).length, 3, log)
    assert.equal(await Template.exists(name), true)
    assert.match(await sandpit('images'), new RegExp(name))

    const sandbox = await Sandbox.create(name)
    const info = await sandbox.getInfo()
    assert.deepEqual([info.cpuCount, info.memoryMB], [1, 2048])
    assert.equal(await stdout(sandbox, 'pwd; tool; echo "$TEXT"; cat /opt/ran; sudo id -un'), '/home/user/app\ntool\ntwo\nlines "$(id)"\ntool\nroot\nroot')
    assert.equal(
      await stdout(sandbox, 'find all some /opt/bin/tool ! -type d -printf "%p %u %y\n" | sort'),
      ['/opt/bin/tool root f', 'all/a.js user f', 'all/c.txt user f', 'all/deep/b.js user f', 'all/link user l', 'some/a.js user f', 'some/deep/b.js user f'].join('\n'),
    )
    assert.equal(await sandbox.files.read('/home/guest/seen'), 'guest /home/guest lib module\n')
    // The start command runs on, though not as a command, and the sandbox outlives it.
    assert.deepEqual(await sandbox.commands.list(), [])
    assert.equal(await stdout(sandbox, 'touch go; while [ -d /proc/$(cat pid) ]; do sleep 0.1; done; ls printed'), 'printed')
    await sandbox.kill()

    if (isNew && isServe) {
      const again = await build(t, definition, name, { cpuCount: 1, memoryMB: 512 })
      assert.match(again, /Skipping upload of 'tool.sh'/)
      assert.doesNotMatch(again, /^#\d+ built by user$/m)
      assert.equal(await Template.exists(`${name}:2`), true)
    }
  })

  test('a child of the interpreter keeps its app, and sudo', { skip: !isNew || isServe }, async (t) => {
    const name = unique('child')
    await build(t, template().fromTemplate('code-interpreter-v1').runCmd('sudo install -m 644 /dev/null /added').setEnvs({ ADDED: 'yes' }), name)
    const sandbox = await Interpreter.create(name)
    assert.equal((await sandbox.runCode('import os; os.environ["ADDED"] + str(os.stat("/added").st_uid) + os.getcwd()')).text, 'yes0/home/user')
    await sandbox.kill()
  })

  test('a failed step is named, with its output', async (t) => {
    const name = unique('failed')
    const failing = template().fromImage(image).setWorkdir('/tmp').runCmd('echo no luck; exit 7')
    const started = await Template.buildInBackground(failing, name)
    t.after(() => api('DELETE', `/templates/${name}`))
    let status
    await eventually('the build has failed', async () => (status = await Template.getBuildStatus(started)).status === 'error')
    assert.match(status.reason.message, /^Step 2: RUN failed with exit code 7\n.*\n {2}no luck/)
    assert.equal(status.reason.step, '2')
    const rest = await Template.getBuildStatus(started, { logsOffset: status.logEntries.length - 1 })
    assert.deepEqual(rest.logEntries.map((entry) => entry.level), ['error'])
    assert.equal(await Template.exists(name), false)
    await assert.rejects(build(t, template().fromImage('example/missing'), name), { name: 'BuildError', message: /base image .*missing/ })
  })

  test('a start command that fails ends the build', { skip: isNew || isServe }, async (t) => {
    const definition = template().fromImage(image).setStartCmd('echo cannot start; exit 3', 'false')
    await assert.rejects(build(t, definition, unique('start')), /start command exited with code 3[^]*cannot start/)
  })

  test('what cannot be built is refused by name', async (t) => {
    const plain = template().fromImage(image)
    const snapshot = (await (await create(t)).createSnapshot({ name: unique('snapshot') })).snapshotId
    t.after(() => Sandbox.deleteSnapshot(snapshot))
    for (const [definition, name, options, message] of [
      [plain, 'base', {}, /not a template/],
      [plain, snapshot, {}, /not a template/],
      [plain, 'refused:v2', {}, /template tags/],
      [plain, 'refused', { tags: ['prod'] }, /template tags/],
      [plain, 'refused', { cpuCount: 64 }, /cpuCount of 1 to 16/],
      [template().fromTemplate(snapshot), 'refused', {}, /is a snapshot/],
      [template().fromTemplate('missing'), 'refused', {}, /"missing" was not found/],
      [template().fromAWSRegistry(image, { accessKeyId: 'a', secretAccessKey: 'b', region: 'c' }), 'refused', {}, /"aws" is not supported/],
      [template().fromImage(image).setUser('a b'), 'refused', {}, /Step 1.*cannot name a user/],
    ]) {
      await assert.rejects(Template.build(definition, name, options), message)
    }
    assert.equal((await api('PUT', '/templates/uploads/guess', 'data')).status, 403)
    assert.equal((await api('GET', '/templates/base/tags')).status, 501)
  })

  test('a tenant may look, but not build, and an upload URL ends with its key', { skip: !isServe }, async () => {
    const newKey = async (...args) => JSON.parse(await sandpit('keys', 'create', ...args, '--json')).e2bApiKey
    const apiKey = await newKey(unique('tenant'), '--max-microvms', '1')
    assert.equal(await Template.exists('base', { apiKey }), true)
    await assert.rejects(Template.build(template().fromImage(image), 'mine', { apiKey }), /cannot build templates/)

    const name = unique('builder')
    const offer = await api('GET', '/templates/mine/files/hash', undefined, { 'X-API-Key': await newKey(name) })
    const put = async () => (await fetch(offer.body.url, { method: 'PUT', body: 'not a tar' })).status
    assert.equal(await put(), 400)
    await sandpit('keys', 'revoke', name)
    assert.equal(await put(), 401)
  })
})
