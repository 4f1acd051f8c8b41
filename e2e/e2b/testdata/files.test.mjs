import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { after, before, describe, test } from 'node:test'
import { Sandbox } from 'e2b'
import { create, eventually, isNew, stdout } from './support.mjs'

describe('files', { concurrency: 3 }, () => {
  let sandbox, files
  before(async () => ({ files } = sandbox = await Sandbox.create()))
  after(() => sandbox.kill())

  test('any bytes go in and out, in each form of upload', async () => {
    const data = randomBytes(3 << 20)
    for (const options of [{}, { useOctetStream: true }, { gzip: true }]) {
      const written = await files.write('new dir/é.bin', new Blob([data]), options)
      assert.deepEqual([written.name, written.path, written.type], ['é.bin', '/home/user/new dir/é.bin', 'file'])
      assert.ok(data.equals(await files.read('~/new dir/é.bin', { format: 'bytes', ...options })))
    }
    const several = await files.write([{ path: 'many/a/1', data: 'one' }, { path: '/tmp/many/2', data: '' }])
    assert.deepEqual(several.map((file) => file.path), ['/home/user/many/a/1', '/tmp/many/2'])
    assert.deepEqual([await files.read('many/a/1'), await files.read('/tmp/many/2')], ['one', ''])
    assert.match(await files.read('/proc/meminfo'), /MemTotal/)
    await assert.rejects(files.read('missing'), { name: 'FileNotFoundError' })
    await assert.rejects(files.read('many'), /is a directory/)
    await assert.rejects(files.write('many', 'x'), /is a directory/)
    await assert.rejects(files.write('x', 'x', { user: 'nobody-here' }), { name: 'AuthenticationError' })
  })

  test('a write is in place, through links, and by its user', async () => {
    await sandbox.commands.run('echo old content >target; chmod 754 target; ln -s target soft; ln target hard')
    await files.write('/home/user/soft', 'new', { user: 'root' })
    assert.equal(await stdout(sandbox, 'cat hard; stat -c " %a %U" target; readlink soft'), 'new 754 root\ntarget')
    assert.equal((await files.write('own/file', '', { user: 'root' })).path, '/root/own/file')
    await files.write('/opt/made/file', '')
    assert.equal(await stdout(sandbox, 'stat -c "%a %U" /opt/made /opt/made/file'), '755 user\n644 user')
  })

  test('entries are described', async () => {
    await sandbox.commands.run('mkdir -p tree/a/deep; echo hello >tree/b; touch -d @1700000000.25 tree/b; ln -s a tree/link; ln -s none tree/x')
    assert.deepEqual(await files.getInfo('tree/b'), {
      name: 'b', path: '/home/user/tree/b', type: 'file', size: 6, mode: 0o644, permissions: '-rw-r--r--', owner: 'user', group: 'user',
      modifiedTime: new Date(1700000000250), symlinkTarget: undefined, metadata: undefined,
    })
    const link = await files.getInfo('tree/link')
    assert.deepEqual([link.type, link.symlinkTarget], [isNew ? 'symlink' : 'dir', '/home/user/tree/a'])
    const list = async (path, depth) => (await files.list(path, { depth })).map((entry) => entry.path.replace('/home/user/tree/', ''))
    assert.deepEqual(await list('tree', 1), ['a', 'b', 'link', 'x'])
    assert.deepEqual(await list('tree', 3), ['a', 'a/deep', 'b', 'link', 'x'])
    assert.deepEqual(await list('tree/link', 1), ['link/deep'])
    await assert.rejects(files.list('tree/b'), { name: 'InvalidArgumentError' })
    await assert.rejects(files.list('tree/none'), { name: 'FileNotFoundError' })
  })

  test('directories are made, moved and removed', async () => {
    assert.deepEqual([await files.makeDir('work/a'), await files.makeDir('work/a')], [true, false])
    await files.write('work/a/file', 'x')
    await assert.rejects(files.makeDir('work/a/file'), { name: 'InvalidArgumentError' })
    assert.equal((await files.rename('work/a', 'work/b/c')).path, '/home/user/work/b/c')
    assert.deepEqual([await files.exists('work/a'), await files.exists('work/b/c/file')], [false, true])
    await assert.rejects(files.rename('work/a', 'work/d'), { name: 'FileNotFoundError' })
    await files.remove('work')
    await files.remove('work')
    assert.equal(await files.exists('work'), false)
  })

  test('a file has the metadata of its last write', async () => {
    assert.deepEqual((await files.write('noted', 'x', { metadata: { Author: 'ada', kind: 'a' } })).metadata, { author: 'ada', kind: 'a' })
    await files.write('noted', 'x', { metadata: { kind: 'b' } })
    assert.deepEqual((await files.getInfo('noted')).metadata, { kind: 'b' })
  })

  test('a watch sees each kind of change', async () => {
    await files.makeDir('watched/sub')
    const seen = []
    const watch = await files.watchDir('watched', (event) => seen.push(event), { recursive: true, includeEntry: true })
    const find = (type, name) => seen.find((event) => event.type === type && event.name === name)
    await files.write('watched/sub/a', 'abc')
    await eventually('the write is seen', () => find('create', 'sub/a') && find('write', 'sub/a'))
    assert.equal(find('write', 'sub/a').entry.path, '/home/user/watched/sub/a')
    await sandbox.commands.run('cd watched; mv sub/a b; chmod 600 b; sleep 0.2; rm b')
    await eventually('all is seen', () => find('rename', 'sub/a') && find('create', 'b') && find('chmod', 'b') && find('remove', 'b'))
    await watch.stop()
    await assert.rejects(files.watchDir('none', () => {}), { name: 'FileNotFoundError' })
    await assert.rejects(files.watchDir('/etc/passwd', () => {}), { name: 'InvalidArgumentError' })
  })

  test('a signed URL does one thing to one file of one sandbox', async (t) => {
    await (await create(t)).files.write('page.html', 'of another sandbox')
    const form = new FormData()
    form.append('file', new Blob(['<script>hello</script>']), 'ignored')
    const upload = await sandbox.uploadUrl('page.html')
    assert.equal((await fetch(upload, { method: 'POST', body: form })).status, 200)

    const download = await sandbox.downloadUrl('page.html', { useSignatureExpiration: 100 })
    const response = await fetch(download)
    assert.deepEqual(
      [await response.text(), ...['content-type', 'content-disposition', 'x-content-type-options'].map((name) => response.headers.get(name))],
      ['<script>hello</script>', 'application/octet-stream', 'attachment; filename=page.html', 'nosniff'],
    )
    const part = await fetch(download, { headers: { Range: 'bytes=8-12' } })
    assert.deepEqual([part.status, await part.text(), part.headers.get('content-range')], [206, 'hello', 'bytes 8-12/22'])

    const expired = await sandbox.downloadUrl('page.html', { useSignatureExpiration: -10 })
    for (const url of [upload, expired, download.replace('page.html', 'other'), download + '&username=root', download.replace(/signature_expiration=\d+/, '')]) {
      assert.equal((await fetch(url)).status, 401, url)
    }
    assert.equal((await fetch(download, { method: 'POST', body: form })).status, 401)
  })

  // Python's synchronous SDK polls. No JavaScript one does.
  test('a watcher that is polled', async () => {
    const call = async (method, body) => {
      const headers = { 'Content-Type': 'application/json', 'E2b-Sandbox-Id': sandbox.sandboxId, 'E2b-Sandbox-Port': '49983', 'X-Access-Token': sandbox.envdAccessToken }
      return (await fetch(`${process.env.ENDPOINT}/filesystem.Filesystem/${method}`, { method: 'POST', headers, body: JSON.stringify(body) })).json()
    }
    await files.makeDir('polled')
    const watcher = await call('CreateWatcher', { path: 'polled' })
    assert.deepEqual(await call('GetWatcherEvents', watcher), {})
    await files.makeDir('polled/a')
    const events = []
    await eventually('it is seen', async () => events.push(...((await call('GetWatcherEvents', watcher)).events ?? [])))
    assert.deepEqual(events[0], { name: 'a', type: 'EVENT_TYPE_CREATE' })
    assert.deepEqual(await call('RemoveWatcher', watcher), {})
    assert.equal((await call('GetWatcherEvents', watcher)).code, 'not_found')
    assert.equal((await call('CreateWatcher', { path: 'none' })).code, 'not_found')

    const inUse = await call('CreateWatcher', { path: 'polled' })
    for (let abandoned = 0; abandoned < 40; abandoned++) {
      assert.ok((await call('CreateWatcher', { path: 'polled' })).watcherId)
      assert.deepEqual(await call('GetWatcherEvents', inUse), {})
    }
  })
})
