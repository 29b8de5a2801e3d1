// The main thread's end of the Python process. It never blocks for longer than PATIENCE_MS on one request.
import { readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { MessageChannel, Worker, receiveMessageOnPort } from 'node:worker_threads'

const PATIENCE_MS = 1000

const warned = new Set()

/** Says a thing once. DSH shows a plug-in's log nowhere, so this goes where its own load failures go. */
export function warn(message) {
  if (!warned.has(message)) process.stderr.write(`ctxbudget: ${message}\n`)
  warned.add(message)
}

export class Python {
  #waiting = []
  #shared = new Int32Array(new SharedArrayBuffer(8)) // how many answers there have been, and the process id
  #port
  #worker
  #closed = false

  constructor() {
    const { command } = JSON.parse(readFileSync(new URL('install.json', import.meta.url), 'utf8'))
    const { port1, port2 } = new MessageChannel()
    const workerData = {
      command,
      cwd: fileURLToPath(new URL('..', import.meta.url)),
      port: port2,
      shared: this.#shared,
    }
    this.#worker = new Worker(new URL('relay.mjs', import.meta.url), { workerData, transferList: [port2] })
    this.#worker.on('error', (error) => this.close(`the relay failed (${error.message})`))
    this.#worker.unref()
    this.#port = port1.on('message', (line) => this.#receive(line))
    this.#port.unref()
  }

  get pid() {
    return Atomics.load(this.#shared, 1)
  }

  /** Calls `done` with the answer. Answers come in the order of their requests. */
  send(request, done) {
    if (this.#closed) return done({ error: this.#closed })
    this.#waiting.push({ done, since: performance.now() })
    this.#port.postMessage(JSON.stringify(request))
    this.#port.ref()
  }

  /** Takes answers until `ready()`, or until the oldest request has kept it too long. A late answer is still used. */
  wait(ready) {
    const latest = performance.now() + PATIENCE_MS
    while (!ready() && this.#waiting.length) {
      const answers = Atomics.load(this.#shared, 0)
      const received = receiveMessageOnPort(this.#port)
      const left = Math.min(latest, this.#waiting[0].since + PATIENCE_MS) - performance.now()
      if (received) this.#receive(received.message)
      else if (left <= 0) return
      else Atomics.wait(this.#shared, 0, answers, left)
    }
  }

  #receive(line) {
    const request = this.#waiting.shift()
    if (!this.#waiting.length) this.#port.unref()
    request?.done(JSON.parse(line))
  }

  close(why = 'the plug-in was unloaded') {
    this.#closed = why
    for (const { done } of this.#waiting.splice(0)) done({ error: why })
    try {
      if (this.pid) process.kill(this.pid, 'SIGKILL')
    } catch {
      // It has just ended by itself.
    }
    this.#port.close()
    this.#worker.terminate()
  }

  get closed() {
    return Boolean(this.#closed)
  }
}
