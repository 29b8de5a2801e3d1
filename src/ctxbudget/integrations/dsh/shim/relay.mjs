// A worker thread that owns the Python process, so that the main thread can wait for an answer synchronously.
// Every request gets exactly one answer, in order. A process that exits or falls silent is replaced.
import { spawn } from 'node:child_process'
import { createInterface } from 'node:readline'
import { workerData } from 'node:worker_threads'

const SILENCE_MS = 10_000 // and a millisecond more for each kilobyte of the request
// After this many processes in a row that each gave only a few answers, none is started for a while.
const MOST_FAILURES = 3
const FEW_ANSWERS = 10
const REST_MS = 120_000

const { command, cwd, port, shared } = workerData
let running = null
let failures = 0
let endedAt = 0

function answer(line) {
  port.postMessage(line)
  Atomics.add(shared, 0, 1)
  Atomics.notify(shared, 0)
}

function isAnswer(line) {
  try {
    return JSON.parse(line)?.constructor === Object
  } catch {
    return false
  }
}

function start() {
  const child = spawn(command[0], command.slice(1), { cwd, stdio: ['pipe', 'pipe', 'inherit'], windowsHide: true })
  const waiting = []
  let answers = 0
  let timer
  const watch = () => {
    clearTimeout(timer)
    if (waiting.length) timer = setTimeout(end, SILENCE_MS + waiting[0] / 1000, 'did not answer')
  }
  const end = (why) => {
    if (running !== send) return
    running = null
    failures = answers < FEW_ANSWERS ? failures + 1 : 0
    endedAt = performance.now()
    clearTimeout(timer)
    child.kill('SIGKILL')
    Atomics.store(shared, 1, 0)
    for (const _ of waiting.splice(0)) answer(JSON.stringify({ resend: true, error: `the Python process ${why}` }))
  }
  const send = (line) => {
    if (waiting.push(line.length) === 1) watch()
    child.stdin?.write(line + '\n')
  }
  Atomics.store(shared, 1, child.pid ?? 0)
  child.on('error', (error) => end(`could not start (${error.message})`))
  child.on('exit', (code, signal) => end(`ended (${signal ?? code})`))
  child.stdin?.on('error', () => {}) // 'exit' follows
  if (child.stdout) {
    createInterface({ input: child.stdout }).on('line', (line) => {
      // Something may print while Python starts, and a process that is killed may leave half an answer.
      if (running !== send || !waiting.length || !isAnswer(line)) return
      waiting.shift()
      answers += 1
      watch()
      answer(line)
    })
  }
  return send
}

port.on('message', (line) => {
  if (!running) {
    const resting = failures >= MOST_FAILURES && performance.now() < endedAt + REST_MS
    if (resting) return answer(JSON.stringify({ error: 'the Python process keeps failing' }))
    running = start()
  }
  running(line)
})
