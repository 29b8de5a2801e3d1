// The entry `percentage-compaction` in a profile whose engines are in presets. A patch cannot reach those by id, so
// this holds the settings for each one that has none of its own.
export const inject = ['tokenMeter']

export function apply(ctx, config) {
  const { settings } = ctx.tokenMeter
  ctx.effect(() => {
    settings.compaction = config
    return () => delete settings.compaction
  })
}
