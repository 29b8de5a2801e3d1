"""What a measurement costs through the shim, beside stock DSH's meter, inside the real runtime.

    python benchmarks/dsh.py

Needs deepseek-harness-sdk. It installs into a temporary DSH_HOME and starts no model, tool or telemetry. Both meters
measure the same session in turn. Times are elapsed, since ours spans two processes: the best median of several rounds.
"""

import json
import sys
import tempfile
from pathlib import Path

from ctxbudget.integrations.dsh.doctor import run_bare
from ctxbudget.integrations.dsh.install import install
from ctxbudget.integrations.dsh.runtime import Profile
from ctxbudget.integrations.dsh.yamltext import mapping

PLUGIN = """
import { createAssistantMessage, createUserMessage } from '@deepseek-ai/dsh-llm'
import { Session } from '@deepseek-ai/dsh-session'
import StockMeter from '@deepseek-ai/dsh-token-meter'

export const inject = ['tokenMeter']

export function apply(ctx) {
  run(ctx.tokenMeter).catch(console.error).finally(() => process.stdout.write('', () => process.exit(0)))
}

const route = { provider: 'deepseek-official', model: 'deepseek-v4-pro' }
const line = (n) => `Line ${n} of the report is about the parser. 第${n % 97}行：需要计量。\\n`
let lines = 0
const content = () => [{ type: 'text', text: Array.from({ length: 20 }, () => line(lines++)).join('') }]
const append = { surfaceOp: 'append' }
const prompt = (session) =>
  session.append('user/message', createUserMessage({ content: content(), source: { kind: 'user' } }), append)

function build(messages) {
  const session = Session.create(`session-${lines}`)
  session.append('request/header', { header: { config: route }, reason: 'initial' })
  for (let turn = 1; turn <= messages / 2; turn += 1) {
    const at = { turn, step: 1 }
    session.append('step/start', at)
    prompt(session)
    const message = createAssistantMessage({ content: content(), source: route })
    const usage = { inputTokens: turn * 800 - 400, outputTokens: 400 }
    session.append('assistant/message', { ...at, message, usage, stream: [] }, append)
    session.append('step/end', at)
  }
  return session
}

const median = (times) => times.sort((a, b) => a - b)[times.length >> 1]

async function timed(work) {
  const start = performance.now()
  await work()
  return performance.now() - start
}

async function run(meter) {
  const meters = {
    stock: (session) => StockMeter.prototype.measure.call(meter, session),
    ours: (session) => meter.measure(session),
  }
  await meter.mirror(build(2)).ask(null)
  for (const messages of [20, 200, 2000]) {
    const best = {}
    const note = (key, times) => (best[key] = Math.min(best[key] ?? Infinity, median(times)))
    let tokens
    for (let round = 0; round < 7; round += 1) {
      const session = build(messages)
      note('first stock', [await timed(() => meters.stock(session))])
      note('first ours', [await timed(() => meter.mirror(session).ask(null))])
      tokens = meters.ours(session).surfaceTokens
      const times = {}
      for (let call = 0; call < 9; call += 1) {
        prompt(session)
        for (const kind of ['new', 'same']) {
          for (const name in meters) (times[`${kind} ${name}`] ??= []).push(await timed(() => meters[name](session)))
        }
        if (!meter.mirror(session).measure()) throw new Error('the stock meter stood in')
      }
      for (const key in times) note(key, times[key])
    }
    console.log(JSON.stringify({ messages, tokens, ...best }))
  }
}
"""
CASES = {"same": "nothing new", "new": "one new message", "first": "first, on resuming"}


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        profile = Profile("sdk", Path(home))
        install(profile)
        (plugin := profile.folder / "benchmark.mjs").write_text(PLUGIN, encoding="utf-8")
        done = run_bare(profile, profile.entries(), [mapping(id="benchmark", name=str(plugin))])
    if done.stderr or not done.stdout:
        sys.exit(done.stderr or "DSH printed nothing")
    print("| Messages | Tokens | Measurement | Stock, ms | ctxbudget, ms |\n|---:|---:|---|---:|---:|")
    for row in map(json.loads, done.stdout.splitlines()):
        for case, label in CASES.items():
            times = f"{row[f'{case} stock']:.3f} | {row[f'{case} ours']:.3f}"
            print(f"| {row['messages']:,} | {row['tokens']:,} | {label} | {times} |")


if __name__ == "__main__":
    main()
