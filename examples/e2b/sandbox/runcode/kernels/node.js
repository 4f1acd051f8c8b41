// The kernel of JavaScript and TypeScript.
const fs = require('node:fs')
const inspector = require('node:inspector')
const Module = require('node:module')
const net = require('node:net')
const path = require('node:path')
const readline = require('node:readline')
const util = require('node:util')
const vm = require('node:vm')

const [language, fd] = process.argv.splice(2)
if (language === 'typescript' && !Module.stripTypeScriptTypes) {
  fs.writeSync(2, `TypeScript needs Node 22.13 or later, and this sandbox has ${process.version}.`)
  process.exit(1)
}

const control = new net.Socket({ fd: Number(fd) })
// Otherwise a cell could end before its output had been written.
for (const stream of [process.stdout, process.stderr]) stream._handle.setBlocking(true)

// Cells find modules as a file in the context's directory would.
const filename = path.resolve('cell.js')
const importer = new Module(filename)
importer._compile('module.exports = (name) => import(name)', filename)
globalThis.require = Module.createRequire(filename)
globalThis.__runcode = { import: importer.exports }

const session = new inspector.Session()
session.connect()
const post = util.promisify(session.post).bind(session)

function send(type, fields) {
  // Python's SDK would end the line at these.
  const escape = (character) => '\\u' + character.charCodeAt(0).toString(16).padStart(4, '0')
  control.write(JSON.stringify({ type, ...fields }).replace(/[\x85\u2028\u2029]/g, escape) + '\n')
}

function setVariables(variables) {
  for (const [name, value] of Object.entries(variables)) {
    if (value == null) delete process.env[name]
    else process.env[name] = value
  }
}

// A cell is a script, so the import statements at its top become calls. Later ones might be within a string.
function rewriteImports(code) {
  const statement = /((?:\s|\/\/.*\n|\/\*(?:(?!\*\/)[^])*\*\/)*)import\b\s*(?:([\w$\s,*{}]+?)\s*from\s*)?('[^']*'|"[^"]*");?/gy
  return code.replace(statement, (_, before, clause = '', name) => {
    const module = `await __runcode.import(${name})`
    const bindings = (clause.match(/{[^}]*}|\*\s*as\s+[\w$]+|[\w$]+/g) ?? ['{}']).map((part) => {
      if (part.startsWith('{')) return part.replace(/\s+as\s+/g, ': ')
      return part.startsWith('*') ? part.replace(/\*\s*as/, '') : `{ default: ${part} }`
    })
    return before + bindings.map((binding) => `const ${binding} = ${module};`).join(' ')
  })
}

function compiles(source) {
  try {
    return Boolean(new vm.Script(`async () => {${source}\n}`))
  } catch {
    return false
  }
}

// Later cells see every declaration, so an export adds nothing. Code that compiles has the word only in its strings.
function dropExports(code) {
  return compiles(code) ? code : code.replace(/^export\s+(?=(?:async|class|const|function|let|var)\b)/gm, '')
}

// The inspector has no import(). A match is code, and not text, if nonsense in its place does not compile.
function rewriteImportCalls(code) {
  return code.replace(/(?<![.\w$])import(?=\s*\()/g, (word, at) => {
    const replaced = (text) => code.slice(0, at) + text + code.slice(at + word.length)
    return compiles(replaced('__runcode.import')) && !compiles(replaced('@')) ? '__runcode.import' : word
  })
}

// Turns the inspector's description of a value into the value.
async function valueOf({ objectId, value, unserializableValue }) {
  await post('Runtime.callFunctionOn', {
    objectId: (await post('Runtime.evaluate', { expression: '__runcode', objectGroup: 'cell' })).result.objectId,
    functionDeclaration: 'function (value) { this.value = value }',
    arguments: [{ objectId, value, unserializableValue }],
  })
  return __runcode.value
}

async function evaluate(code) {
  if (language === 'typescript') code = Module.stripTypeScriptTypes(code, { mode: 'transform' })
  // replMode allows await at the top level, and a second declaration of a name.
  const request = { expression: rewriteImportCalls(dropExports(rewriteImports(code))), replMode: true, awaitPromise: true, objectGroup: 'cell' }
  __runcode.start = () => post('Runtime.evaluate', request)
  const { result, exceptionDetails } = await vm.runInThisContext('__runcode.start()', { breakOnSigint: true })
  if (exceptionDetails) throw await valueOf(exceptionDetails.exception)
  return valueOf(result)
}

let interrupt = () => {}
process.on('SIGINT', () => interrupt(new Error('The cell was interrupted.')))
// A failure in the background must not cost the context its state.
process.on('uncaughtException', (error) => console.error(error))

async function run({ code, variables, changes }, count) {
  setVariables(changes)
  const before = Object.fromEntries(Object.keys(variables).map((name) => [name, process.env[name]]))
  setVariables(variables)
  send('number_of_executions', { execution_count: count })
  try {
    const value = await new Promise((resolve, reject) => {
      interrupt = reject
      evaluate(code).then(resolve, reject)
    })
    if (value !== undefined) send('result', { is_main_result: true, text: typeof value === 'string' ? value : util.inspect(value) })
  } catch (thrown) {
    const error = util.types.isNativeError(thrown) ? thrown : { name: 'Error', message: util.format(thrown) }
    const traceback = String(error.stack ?? error.message).split(/\n +at .*node:inspector/)[0] // the rest is this file's
    send('error', { name: String(error.name), value: String(error.message), traceback })
  }
  setVariables(before)
  await post('Runtime.releaseObjectGroup', { objectGroup: 'cell' })
  control.write('\n')
}

let count = 0
readline.createInterface({ input: control }).on('line', (line) => run(JSON.parse(line), ++count))
control.write(`${process.pid}\n`)
