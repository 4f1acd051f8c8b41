// Turns sales.csv into chart.png, in a sandbox.
import { readFile, writeFile } from 'node:fs/promises'
import { Sandbox } from '@e2b/code-interpreter'

const code = `
import pandas as pd

sales = pd.read_csv("sales.csv")
sales.groupby("month", sort=False).sales.sum().plot.bar(rot=0, title="Sales")
print("Total sales:", sales.sales.sum())
`

const sandbox = await Sandbox.create()
try {
  await sandbox.files.write('sales.csv', await readFile('sales.csv', 'utf8'))
  const execution = await sandbox.runCode(code)
  if (execution.error) throw new Error(execution.error.traceback)
  process.stdout.write(execution.logs.stdout.join(''))
  await writeFile('chart.png', execution.results.find((result) => result.png).png, 'base64')
  console.log('Wrote chart.png')
} finally {
  await sandbox.kill()
}
