// Loaded only by `ctxbudget dsh doctor`. Prints each of our entries that is running, with what is wrong with it.
import { setTimeout as sleep } from 'node:timers/promises'

const ACTIVE = 2 // a state of a Cordis fiber

export const inject = ['loader']

export function apply(ctx) {
  examine(ctx).finally(() => process.stdout.write('', () => process.exit(0)))
}

async function examine(ctx) {
  await sleep(0)
  await ctx.loader.await()
  const meter = ctx.get('tokenMeter')
  for (const { options, fiber } of ctx.loader.entries()) {
    if (!meter?.python || fiber?.state !== ACTIVE || !/ctxbudget\/(meter|compaction|settings)\.mjs$/.test(options.name))
      continue
    const compaction = options.name.endsWith('meter.mjs') ? undefined : fiber.config
    const mirror = meter.open({ meter: meter.settings.meter, compaction })
    await mirror.ask({ type: 'check' })
    process.stdout.write(`ctxbudget-doctor ${JSON.stringify([options.id, mirror.problem])}\n`)
  }
}
